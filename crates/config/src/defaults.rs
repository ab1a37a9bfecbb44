//! The built-in configs of a release. A run stores those that it started with, so that the same
//! command gives the same config after an upgrade.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::preset::{DEFAULT, PAPER, PEER};
use crate::table::{flatten_table, merge_tables};
use crate::{ConfigSource, Error, Preset, PrivacySection, RunConfig};

/// Each field is TOML text, since another release may have other keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Defaults {
    default: String,
    paper: String,
    peer: String,
    /// The defaults of the optional table `[federation.privacy]`.
    privacy: String,
}

impl Defaults {
    pub fn get_current() -> Self {
        let PrivacySection {
            delta, clip_norm, ..
        } = PrivacySection::new(1.0);
        Self {
            default: DEFAULT.into(),
            paper: PAPER.into(),
            peer: PEER.into(),
            privacy: format!("[federation.privacy]\ndelta = {delta:?}\nclip_norm = {clip_norm:?}"),
        }
    }

    /// Those of release 0.1.0, whose runs do not store them.
    pub fn get_v1() -> Self {
        Self {
            default: include_str!("../v1/default.toml").into(),
            paper: include_str!("../v1/paper.toml").into(),
            peer: include_str!("../v1/peer.toml").into(),
            privacy: include_str!("../v1/privacy.toml").into(),
        }
    }

    /// The dotted keys that have a default.
    pub fn list_keys(&self) -> Result<BTreeSet<String>, Error> {
        Ok(flatten_table(self.resolve_preset(Preset::Default)?)
            .into_keys()
            .collect())
    }

    /// `config` with these defaults in place of this release's. Timeouts are not restored, as
    /// they do not decide the model.
    pub fn apply_to(&self, config: &RunConfig, source: &ConfigSource) -> Result<RunConfig, Error> {
        let mut root = Value::try_from(config).expect("a config is tables of plain values");
        for (key, default) in flatten_table(self.resolve_preset(source.preset)?) {
            let is_kept =
                source.explicit_keys.contains(&key) || key.starts_with("federation.deadlines.");
            let value = key
                .split('.')
                .try_fold(&mut root, |table, part| table.get_mut(part));
            if let Some(value) = value.filter(|_| !is_kept) {
                *value = default;
            }
        }
        Ok(root.try_into()?)
    }

    fn resolve_preset(&self, preset: Preset) -> Result<Table, Error> {
        let layer = match preset {
            Preset::Default => &self.default,
            Preset::Paper => &self.paper,
            Preset::Peer => &self.peer,
        };
        let mut table = Table::new();
        for text in [&self.privacy, &self.default, layer] {
            merge_tables(&mut table, text.parse()?);
        }
        Ok(table)
    }
}

/// Whether two results of [`RunConfig::to_toml`], perhaps from two releases, describe one config.
/// A key that only one of them has must have its default, unless this release does not have it.
pub fn is_same_config(first_toml: &str, second_toml: &str) -> bool {
    const OPTIONAL_KEYS: [&str; 3] = [
        "federation.privacy.epsilon",
        "federation.server_optimizer",
        "federation.max_update",
    ];
    let [Ok(first), Ok(second)] = [first_toml, second_toml].map(|text| {
        let mut values = flatten_table(DEFAULT.parse()?);
        values.extend(flatten_table(text.parse()?));
        Ok::<_, Error>(values)
    }) else {
        return false;
    };
    OPTIONAL_KEYS
        .iter()
        .all(|&key| first.get(key) == second.get(key))
        && (first.iter()).all(|(key, value)| second.get(key).is_none_or(|other| other == value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_defaults_replace_only_inherited_values() {
        let stored = Defaults {
            default: "[training]\nbatch = 3\nepochs = 2\nremoved = 1\n[federation.deadlines]\nattempts = 99".into(),
            paper: "[training]\nbatch = 4".into(),
            peer: String::new(),
            privacy: "[federation.privacy]\nclip_norm = 0.5".into(),
        };
        let mut source = ConfigSource::default();
        source.explicit_keys.insert("training.epochs".into());
        let (mut config, mut expected) = (RunConfig::default(), RunConfig::default());
        expected.training.batch_size = 3;
        assert_eq!(stored.apply_to(&config, &source).unwrap(), expected);

        source.preset = Preset::Paper;
        config.federation.privacy = Some(PrivacySection::new(2.0));
        let restored = stored.apply_to(&config, &source).unwrap();
        assert_eq!(restored.training.batch_size, 4);
        assert_eq!(restored.federation.privacy.unwrap().clip_norm, 0.5);
    }

    #[test]
    fn current_defaults_change_no_preset() {
        for (preset, _, text) in Preset::ALL {
            let mut config = RunConfig::parse(text).unwrap();
            config.federation.privacy = Some(PrivacySection::new(2.0));
            let source = ConfigSource {
                preset,
                ..ConfigSource::default()
            };
            assert_eq!(
                Defaults::get_current().apply_to(&config, &source).unwrap(),
                config
            );
            Defaults::get_v1()
                .apply_to(&config, &source)
                .unwrap()
                .check_ranges()
                .unwrap();
        }
    }

    #[test]
    fn configs_of_two_releases_are_compared_on_their_common_keys() {
        assert!(is_same_config("a = 1\nremoved = 2", "a = 1\nadded = 3"));
        assert!(!is_same_config("a = 1", "a = 2"));
        assert!(is_same_config("", "federation.aggregator = 'mean'"));
        assert!(!is_same_config("", "federation.aggregator = 'median'"));
        assert!(!is_same_config(
            "",
            "federation.server_optimizer = 'fedadam'"
        ));
        assert!(!is_same_config(
            "a = 1",
            "a = 1\nfederation.privacy.epsilon = 4"
        ));
    }
}
