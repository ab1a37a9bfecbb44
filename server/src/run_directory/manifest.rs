//! The settings that identify a run. Timeouts, addresses and `--min-clients` may change on resuming.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use fed_config::{ConfigSource, Defaults, RunConfig};
use fed_federation::AppConfig;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state_file::read_state;

pub const MANIFEST_PATH: &str = "state/run.json";

/// By dotted key.
type FlatSettings = BTreeMap<String, Value>;

/// Everything that decides the model.
#[derive(Clone)]
pub struct ManifestSettings {
    values: FlatSettings,
    /// Set if `values` come from a run config, whose keys and defaults vary between releases.
    config_source: Option<ConfigSource>,
}

impl ManifestSettings {
    pub fn from_app_config(config: &AppConfig) -> Self {
        let mut values = FlatSettings::new();
        for (index, value) in config.key_material.iter().enumerate() {
            flatten_value(&format!("config[{index}]"), value.clone(), &mut values);
        }
        Self {
            values,
            config_source: None,
        }
    }

    pub fn from_config(config: &RunConfig, source: &ConfigSource) -> Self {
        Self {
            values: flatten_config(config),
            config_source: Some(source.clone()),
        }
    }

    pub fn with_flag(mut self, flag: &str, value: impl Serialize) -> Self {
        flatten_value(flag, json!(value), &mut self.values);
        self
    }
}

#[derive(Serialize, Deserialize)]
pub struct RunManifest {
    /// Random, so that clients never confuse two runs with the same seed.
    #[serde(rename = "run")]
    pub run_id: String,
    settings: FlatSettings,
    /// The built-in configs when the run started. Release 0.1.0 stored none.
    pub defaults: Option<Defaults>,
}

impl RunManifest {
    pub fn new(settings: ManifestSettings) -> Self {
        Self {
            run_id: format!("{:032x}", rand::random::<u128>()),
            settings: settings.values,
            defaults: settings.config_source.map(|_| Defaults::get_current()),
        }
    }

    pub fn read_from(run_directory: &Path) -> Result<Self> {
        read_state(&run_directory.join(MANIFEST_PATH))
    }

    pub fn get_defaults(&self) -> Defaults {
        self.defaults.clone().unwrap_or_else(Defaults::get_v1)
    }

    /// Describes the first of `settings` that differs from this run's.
    pub fn find_difference(&self, settings: ManifestSettings) -> Result<Option<String>> {
        let (mut stored, mut requested) = (self.settings.clone(), settings.values);
        if let Some(source) = settings.config_source {
            let stored_keys = self.get_defaults().list_keys()?;
            let current_keys = Defaults::get_current().list_keys()?;
            for removed_key in stored_keys.difference(&current_keys) {
                stored.remove(removed_key);
            }
            // A key that a later release added differs only if the user set it to a non-default value.
            let defaults = flatten_config(&RunConfig::default());
            for added_key in current_keys.difference(&stored_keys) {
                if !source.explicit_keys.contains(added_key)
                    || requested.get(added_key) == defaults.get(added_key)
                {
                    requested.remove(added_key);
                    stored.remove(added_key);
                }
            }
        }
        let format_value = |value: Option<&Value>| value.map_or("not set".into(), Value::to_string);
        Ok(stored.keys().chain(requested.keys()).find_map(|key| {
            let (old, new) = (stored.get(key), requested.get(key));
            (old != new).then(|| {
                format!(
                    "{key} was {} and is now {}",
                    format_value(old),
                    format_value(new)
                )
            })
        }))
    }
}

pub fn flatten_config(config: &RunConfig) -> FlatSettings {
    let mut settings = FlatSettings::new();
    flatten_value("", json!(config), &mut settings);
    settings
        .retain(|key, _| !key.starts_with("federation.deadlines.") && !key.starts_with("central."));
    settings
}

fn flatten_value(prefix: &str, value: Value, settings: &mut FlatSettings) {
    match value {
        Value::Object(table) => {
            for (key, value) in table {
                let key = format!("{prefix}.{key}");
                flatten_value(key.trim_start_matches('.'), value, settings);
            }
        }
        Value::Null => {}
        value => drop(settings.insert(prefix.into(), value)),
    }
}
