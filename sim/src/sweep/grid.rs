//! The runs of a sweep, and their division into shards.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Result, ensure};
use fed_config::Override;
use fed_federation::Digest;

/// Each run is validated and kept in memory before the first one starts.
const MAX_RUN_COUNT: usize = 100_000;
/// File systems allow 255 bytes.
const MAX_NAME_LENGTH: usize = 160;

/// One combination of values.
pub struct GridPoint {
    pub overrides: Vec<Override>,
    /// Depends only on `overrides`, so a sweep with further values reuses the earlier runs.
    pub directory_name: String,
}

/// Every combination of the comma-separated values of `axes`; the last key varies fastest.
pub fn expand_grid(axes: &[Override], seed_count: usize) -> Result<Vec<GridPoint>> {
    let (mut points, mut keys) = (vec![Vec::new()], BTreeSet::new());
    for axis in axes {
        let (key, values) = (axis.get_key(), axis.split_values());
        ensure!(
            keys.insert(key),
            "--set {key} is given twice; list its values once, as in --set {key}=A,B"
        );
        let distinct_values = BTreeSet::from_iter(values.iter().map(Override::get_value));
        ensure!(
            distinct_values.len() == values.len(),
            "--set {key} lists a value twice"
        );
        ensure!(
            points
                .len()
                .saturating_mul(values.len())
                .saturating_mul(seed_count)
                <= MAX_RUN_COUNT,
            "the sweep has over {MAX_RUN_COUNT} runs; reduce the values of --set, or --seeds"
        );
        let extend_point = |point: &Vec<Override>| {
            Vec::from_iter(
                values
                    .iter()
                    .map(|value| [&point[..], std::slice::from_ref(value)].concat()),
            )
        };
        points = points.iter().flat_map(extend_point).collect();
    }
    let build_point = |overrides: Vec<Override>| GridPoint {
        directory_name: format_directory_name(&overrides),
        overrides,
    };
    Ok(points.into_iter().map(build_point).collect())
}

/// Such as `aggregator=median,attacker_fraction=0.2-1f3a9c04`. The hash tells apart what the readable
/// part shortens.
fn format_directory_name(overrides: &[Override]) -> String {
    let mut sorted = overrides.to_vec();
    sorted.sort_by(|first, second| first.get_key().cmp(second.get_key()));
    let labels = sorted.iter().map(|change| {
        let key = change.get_key().rsplit('.').next().unwrap_or_default();
        format!("{key}={}", change.get_value())
    });
    let label = Vec::from_iter(labels).join(",");
    let is_portable =
        |character: char| character.is_ascii_alphanumeric() || "=,._-".contains(character);
    let mut name = label.replace(|character| !is_portable(character), "_");
    name.truncate(MAX_NAME_LENGTH);
    let text = Vec::from_iter(sorted.iter().map(Override::to_string)).join("\n");
    let hash = Digest::from_bytes(text.as_bytes()).to_hex();
    format!(
        "{}-{}",
        if name.is_empty() { "base" } else { &name },
        &hash[..8]
    )
}

/// `--shard I/N`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SweepShard {
    index: usize,
    count: usize,
}

impl SweepShard {
    pub fn contains_run(self, run_index: usize) -> bool {
        run_index % self.count == self.index
    }

    pub fn is_whole_sweep(self) -> bool {
        self.count == 1
    }
}

impl FromStr for SweepShard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_parts = |(index, count): (&str, &str)| {
            Some(Self {
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        };
        let shard = text.split_once('/').and_then(parse_parts);
        (shard.filter(|shard| shard.index < shard.count))
            .ok_or("expected I/N with I from 0 to N - 1, such as 0/4")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_names(axes: &[&str]) -> Result<Vec<String>> {
        let axes = Vec::from_iter(axes.iter().map(|text| text.parse().unwrap()));
        Ok(expand_grid(&axes, 1)?
            .into_iter()
            .map(|point| point.directory_name)
            .collect())
    }

    #[test]
    fn a_point_keeps_its_directory_in_a_larger_or_reordered_grid() {
        let names = list_names(&["a.x=1,2", "b.y=p,q,r"]).unwrap();
        assert_eq!(BTreeSet::from_iter(&names).len(), 6);
        assert!(names[4].starts_with("x=2,y=q-"), "{names:?}");
        assert_eq!(list_names(&["b.y=q", "a.x=2"]).unwrap(), [names[4].clone()]);
    }

    #[test]
    fn directory_names_are_distinct_single_components() {
        let long_value = "é".repeat(300);
        let names = list_names(&[&format!("a.x=../b,.._b,{long_value}1,{long_value}2")]).unwrap();
        assert_eq!(BTreeSet::from_iter(&names).len(), 4);
        assert!(
            names
                .iter()
                .all(|name| !name.contains('/') && name.len() < 255)
        );
    }

    #[test]
    fn repeated_keys_repeated_values_and_huge_grids_are_rejected() {
        let values = Vec::from_iter((0..400).map(|value| value.to_string())).join(",");
        let huge = [&*format!("a.x={values}"), &format!("a.y={values}")];
        for axes in [&["a.x=1", "a.x=2"][..], &["a.x=1,1"], &huge] {
            assert!(list_names(axes).is_err());
        }
    }

    #[test]
    fn a_shard_index_is_below_the_count() {
        assert_eq!("2/3".parse(), Ok(SweepShard { index: 2, count: 3 }));
        for text in ["3/3", "0/0", "1", "-1/2"] {
            assert!(text.parse::<SweepShard>().is_err(), "{text}");
        }
    }
}
