//! Groups runs by their settings, and estimates each metric over the seeds.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use fed_report::{Cell, NumberFormat, Table};
use serde_json::{Value, json};

use super::interval::Estimate;
use super::record::RunRecord;

const RATE_FORMAT: NumberFormat = NumberFormat::Decimals(4);

/// Each metric's name, its JSON pointer in `metrics.json`, and its format. All are fractions.
const METRICS: [(&str, &str, NumberFormat); 10] = [
    ("accuracy", "/final/accuracy", NumberFormat::Percent),
    ("eer_closed", "/final/eer_closed", RATE_FORMAT),
    ("eer", "/final/eer", RATE_FORMAT),
    ("eer_per_user", "/final/eer_per_user", RATE_FORMAT),
    ("holdout_initial_eer", "/holdout/initial/eer", RATE_FORMAT),
    ("holdout_eer", "/holdout/final/eer", RATE_FORMAT),
    (
        "holdout_false_accepts",
        "/holdout/final/false_accepts",
        NumberFormat::Percent,
    ),
    (
        "holdout_false_rejects",
        "/holdout/final/false_rejects",
        NumberFormat::Percent,
    ),
    (
        "impostor_initial_acceptance",
        "/impostor/initial/acceptance",
        NumberFormat::Percent,
    ),
    (
        "impostor_acceptance",
        "/impostor/final/acceptance",
        NumberFormat::Percent,
    ),
];

/// The settings that are hashes, which a table shortens.
const DIGEST_KEYS: [&str; 3] = ["data", "probes", "initial_model"];

pub struct Comparison {
    /// The settings in which the configurations differ.
    varying_keys: Vec<String>,
    /// The runs of each configuration. None is empty.
    pub(super) groups: Vec<Vec<RunRecord>>,
    target_accuracy: Option<f64>,
}

impl Comparison {
    /// With `target_accuracy`, the table also has the rounds that it takes to reach it.
    pub fn read_directories(paths: &[PathBuf], target_accuracy: Option<f64>) -> Result<Self> {
        let records = RunRecord::find_all(paths)?;
        let keys = BTreeSet::from_iter(records.iter().flat_map(|record| record.settings.keys()));
        let varies = |key: &&String| {
            records
                .iter()
                .any(|record| record.settings.get(*key) != records[0].settings.get(*key))
        };
        let varying_keys = Vec::from_iter(keys.into_iter().filter(varies).cloned());

        let mut groups = BTreeMap::<String, Vec<RunRecord>>::new();
        for record in records {
            let group = groups
                .entry(json!(record.settings).to_string())
                .or_default();
            // A copy of a run would narrow the interval without adding information.
            match group.iter().find(|other| {
                other.seed == record.seed && other.metrics["final"] == record.metrics["final"]
            }) {
                Some(other) => tracing::warn!(
                    event = "run_skipped",
                    "{} is skipped: it repeats {}",
                    record.directory.display(),
                    other.directory.display()
                ),
                None => group.push(record),
            }
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups
            .iter_mut()
            .for_each(|group| group.sort_by_key(|record| record.seed));
        groups.sort_by(|first, second| {
            let compare_key =
                |key| compare_values(first[0].settings.get(key), second[0].settings.get(key));
            varying_keys
                .iter()
                .map(compare_key)
                .fold(Ordering::Equal, Ordering::then)
        });
        Ok(Self {
            varying_keys,
            groups,
            target_accuracy,
        })
    }

    /// The values of the varying settings in `group`, as a table shows them.
    pub(super) fn format_settings(&self, group: &[RunRecord]) -> Vec<String> {
        let format_value = |key: &String| match group[0].settings.get(key) {
            None => "none".into(),
            Some(Value::String(digest)) if DIGEST_KEYS.contains(&key.as_str()) => {
                digest.chars().take(8).collect()
            }
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        };
        self.varying_keys
            .iter()
            .map(format_value)
            .map(fed_shell::escape_controls)
            .collect()
    }

    /// The first scored round at the target accuracy, for each run of `group` that reaches it.
    fn list_rounds_to_target(&self, group: &[RunRecord]) -> Option<Vec<f64>> {
        let target = self.target_accuracy?;
        let find_round = |record: &RunRecord| {
            let mut points = record.list_round_values("accuracy").into_iter();
            points.find_map(|(round, accuracy)| (accuracy >= target).then_some(round))
        };
        Some(group.iter().filter_map(find_round).collect())
    }

    /// The metrics that any run has, with the estimates of `group`.
    fn list_estimates(
        &self,
        group: &[RunRecord],
    ) -> Vec<(&'static str, Option<Estimate>, NumberFormat)> {
        let is_recorded = |pointer| {
            self.groups
                .iter()
                .any(|group| group[0].get_number(pointer).is_some())
        };
        let metrics = METRICS
            .into_iter()
            .filter(|(_, pointer, _)| is_recorded(pointer));
        let estimates = metrics.map(|(name, pointer, format)| {
            let values =
                Vec::from_iter(group.iter().filter_map(|record| record.get_number(pointer)));
            (name, Estimate::from_values(&values, 1.0), format)
        });
        // A mean over only the runs that reached the target would favour an unreliable method.
        let rounds = self.list_rounds_to_target(group).map(|rounds| {
            let estimate = Estimate::from_values(&rounds, f64::INFINITY);
            (
                "rounds_to_target",
                estimate.filter(|_| rounds.len() == group.len()),
                NumberFormat::Decimals(1),
            )
        });
        estimates.chain(rounds).collect()
    }

    pub fn to_table(&self) -> Table {
        let metric_names = self
            .list_estimates(&self.groups[0])
            .into_iter()
            .map(|(name, ..)| name);
        let names = (["runs"].into_iter().chain(metric_names))
            .chain(self.target_accuracy.map(|_| "runs_at_target"));
        let keys = self.varying_keys.iter().map(fed_shell::escape_controls);
        let mut table = Table::new(keys.chain(names.map(String::from)));
        let to_count_cell = |count: usize| Cell::Number(count as f64, NumberFormat::Decimals(0));
        for group in &self.groups {
            let mut row = Vec::from_iter(self.format_settings(group).into_iter().map(Cell::Text));
            row.push(to_count_cell(group.len()));
            row.extend(
                self.list_estimates(group).into_iter().map(
                    |(_, estimate, format)| match estimate {
                        Some(Estimate {
                            mean,
                            interval: Some(interval),
                        }) => Cell::Interval(mean, interval, format),
                        _ => Cell::from_optional(estimate.map(|estimate| estimate.mean), format),
                    },
                ),
            );
            row.extend(
                self.list_rounds_to_target(group)
                    .map(|rounds| to_count_cell(rounds.len())),
            );
            table.rows.push(row);
        }
        table
    }

    /// Users' scripts rely on these field names.
    pub fn to_json(&self) -> Value {
        let build_row = |group: &Vec<RunRecord>| {
            let settings = self
                .varying_keys
                .iter()
                .map(|key| (key, group[0].settings.get(key)));
            let mut row = json!({
                "settings": BTreeMap::from_iter(settings),
                "runs": group.len(),
                "seeds": Vec::from_iter(group.iter().map(|record| record.seed)),
                "directories": Vec::from_iter(group.iter().map(|record| record.directory.to_string_lossy())),
            });
            for (name, estimate, _) in self.list_estimates(group) {
                row[name] = json!(estimate);
            }
            if let Some(rounds) = self.list_rounds_to_target(group) {
                row["runs_at_target"] = rounds.len().into();
            }
            row
        };
        self.groups.iter().map(build_row).collect()
    }

    /// The settings that all runs share, as lines of `KEY = VALUE`.
    pub(super) fn format_common_settings(&self) -> String {
        let settings = self.groups[0][0].settings.iter();
        let common = settings.filter(|(key, _)| !self.varying_keys.contains(key));
        common
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect()
    }
}

/// Numbers by value, after all other values, which are ordered by their text.
fn compare_values(first: Option<&Value>, second: Option<&Value>) -> Ordering {
    let [first, second] =
        [first, second].map(|value| (value.and_then(Value::as_f64), value.map(Value::to_string)));
    first.partial_cmp(&second).unwrap_or(Ordering::Equal)
}
