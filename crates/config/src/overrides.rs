//! `KEY=VALUE` overrides of single config keys, as `--set` takes them.

use std::fmt;
use std::str::FromStr;

use toml::{Table, Value};

use crate::error::Error;
use crate::preset::DEFAULT;
use crate::table::flatten_table;

/// As in `federation.privacy.epsilon`.
const MAX_KEY_DEPTH: usize = 3;

/// A dotted key, and its value in TOML syntax. A value that is not valid TOML is a string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Override {
    key: String,
    value: String,
}

impl Override {
    /// Checks the form of `key`. Whether the key exists is checked when the config is loaded.
    pub fn new(key: &str, value: impl fmt::Display) -> Result<Self, Error> {
        let parts = Vec::from_iter(key.trim().split('.'));
        if !(2..=MAX_KEY_DEPTH).contains(&parts.len()) || parts.contains(&"") {
            return Err(Error::Invalid(format!(
                "{key:?} is not a config key; expected TABLE.KEY, such as federation.rounds"
            )));
        }
        Ok(Self {
            key: parts.join("."),
            value: value.to_string().trim().into(),
        })
    }

    pub fn get_key(&self) -> &str {
        &self.key
    }

    pub fn get_value(&self) -> &str {
        &self.value
    }

    /// One override for each comma-separated value. A comma inside quotes separates nothing.
    pub fn split_values(&self) -> Vec<Self> {
        let mut open_quote = None;
        let values = self.value.split(|character| {
            match open_quote {
                None if matches!(character, '"' | '\'') => open_quote = Some(character),
                Some(quote) if character == quote => open_quote = None,
                _ => {}
            }
            character == ',' && open_quote.is_none()
        });
        let with_value = |value: &str| Self {
            key: self.key.clone(),
            value: value.trim().into(),
        };
        values.map(with_value).collect()
    }

    /// The nested tables that contain only this key.
    pub(crate) fn to_table(&self) -> Result<Table, Error> {
        // A user or a directory may have a name such as `42`.
        let is_text_key =
            (flatten_table(DEFAULT.parse()?).get(&self.key)).is_some_and(Value::is_str);
        // Rust also spells floats such as `.5` and `NaN`, which TOML does not.
        let parsed = (self.value.parse::<Value>().ok())
            .or_else(|| self.value.parse().ok().map(Value::Float));
        let mut value = (parsed.filter(|value| value.is_str() || !is_text_key))
            .unwrap_or_else(|| self.value.clone().into());
        for part in self.key.rsplit('.') {
            value = Table::from_iter([(part.to_owned(), value)]).into();
        }
        Ok(value.try_into()?)
    }
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (key, value) = text.split_once('=').ok_or_else(|| {
            Error::Invalid("expected KEY=VALUE, such as federation.rounds=10".into())
        })?;
        Self::new(key, value)
    }
}

impl fmt::Display for Override {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.key, self.value)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{AggregatorName, ConfigSource, OptimizerName, RunConfig};

    fn load_preset(name: &str, overrides: &[&str]) -> Result<(RunConfig, ConfigSource), Error> {
        let overrides = overrides.iter().map(|text| text.parse());
        let overrides = overrides.collect::<Result<Vec<Override>, _>>()?;
        RunConfig::load_with_overrides(Some(Path::new(name)), &overrides)
    }

    #[test]
    fn overrides_replace_only_their_keys_and_the_last_one_wins() {
        let overrides = [
            "federation.rounds=2",
            "federation.rounds=7",
            "training.learning_rate=1",
            "federation.aggregator=trimmed-mean",
            "simulation.impostor=42",
            "model.backbone=\"a=b\"",
        ];
        let (config, source) = load_preset("peer", &overrides).unwrap();
        let mut expected = RunConfig::get_peer_preset();
        expected.federation.rounds = 7;
        expected.training.learning_rate = 1.0;
        expected.federation.aggregator = AggregatorName::TrimmedMean;
        expected.simulation.impostor = "42".into();
        expected.model.backbone = "a=b".into();
        assert_eq!(config, expected);
        assert_eq!(source.explicit_keys.len(), 5, "{source:?}");
    }

    #[test]
    fn an_optimizer_implies_its_parameters_unless_they_are_set() {
        use OptimizerName::*;
        for preset in ["default", "peer"] {
            for (overrides, expected) in [
                (&[][..], (FedAvg, 0.0, 1.0)),
                (&["federation.server_momentum=0.5"], (FedAvgM, 0.5, 1.0)),
                (
                    &["federation.server_optimizer=fedavgm"],
                    (FedAvgM, 0.9, 1.0),
                ),
                (
                    &["federation.server_optimizer=fedyogi"],
                    (FedYogi, 0.0, 0.01),
                ),
                (
                    &[
                        "federation.server_learning_rate=0.2",
                        "federation.server_optimizer=fedadam",
                    ],
                    (FedAdam, 0.0, 0.2),
                ),
            ] {
                let federation = load_preset(preset, overrides).unwrap().0.federation;
                let actual = (
                    federation.get_server_optimizer(),
                    federation.server_momentum,
                    federation.server_learning_rate,
                );
                assert_eq!(actual, expected, "{preset} with {overrides:?}");
            }
        }
    }

    #[test]
    fn errors_name_the_invalid_key_or_value() {
        for (overrides, expected) in [
            (&["rounds=1"][..], "TABLE.KEY"),
            (&["federation.rounds"], "KEY=VALUE"),
            (&["federation.round=1"], "round"),
            (&["federation.rounds=many"], "federation.rounds"),
            (&["federation.rounds.limit=1"], "federation.rounds"),
            (&["federation.aggregator=mode"], "multi-krum"),
            (&["simulation.dropout_rate=1.5"], "simulation.dropout_rate"),
            (
                &[
                    "federation.aggregator=median",
                    "federation.privacy.epsilon=4",
                ],
                "differential privacy",
            ),
        ] {
            let message = load_preset("default", overrides).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn values_split_at_commas_outside_quotes() {
        let values = Override::new("a.b", "1, x,'y,z'").unwrap().split_values();
        assert_eq!(
            Vec::from_iter(values.iter().map(Override::get_value)),
            ["1", "x", "'y,z'"]
        );
    }
}
