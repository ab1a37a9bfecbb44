//! Loads, validates and serializes a run config.

use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::Table;

use crate::preset::{DEFAULT, PAPER, PEER};
use crate::table::{flatten_table, merge_tables};
use crate::{
    CentralSection, ConfigSource, Error, FederationSection, FrozenLayers, ModelSection, Objective,
    Override, Preset, SimulationSection, TrainingSection, federation, simulation, training,
};

/// A config with every key has about 1 KB.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunConfig {
    pub model: ModelSection,
    pub training: TrainingSection,
    pub central: CentralSection,
    pub federation: FederationSection,
    pub simulation: SimulationSection,
}

impl Default for RunConfig {
    fn default() -> Self {
        Self::parse_preset(DEFAULT)
    }
}

impl RunConfig {
    pub fn get_paper_preset() -> Self {
        Self::parse_preset(PAPER)
    }

    pub fn get_peer_preset() -> Self {
        Self::parse_preset(PEER)
    }

    fn parse_preset(text: &str) -> Self {
        Self::parse(text).expect("the presets are valid")
    }

    /// Reads a file. If it does not exist, `paper` and `configs/paper.toml` name the preset, so
    /// that the same command works outside a checkout.
    pub fn load(path: Option<&Path>) -> Result<Self, Error> {
        Ok(Self::load_with_source(path)?.0)
    }

    /// As [`Self::load`], and tells which keys the file sets.
    pub fn load_with_source(path: Option<&Path>) -> Result<(Self, ConfigSource), Error> {
        Self::load_with_overrides(path, &[])
    }

    /// As [`Self::load_with_source`], as if the file also had `overrides`. Of two for one key, the
    /// last one applies.
    pub fn load_with_overrides(
        path: Option<&Path>,
        overrides: &[Override],
    ) -> Result<(Self, ConfigSource), Error> {
        let text = path.map_or(Ok(DEFAULT.into()), read_config_text)?;
        let add_path = |error: Error| match path {
            Some(path) => Error::InFile {
                path: path.into(),
                source: error.into(),
            },
            None => error,
        };
        // A checkout's configs/ changes with the release, as the built-in copies do.
        let preset = Preset::ALL
            .into_iter()
            .find(|(.., built_in)| *built_in == text);
        let preset = preset.map(|(preset, ..)| preset);
        let mut table = match preset {
            Some(Preset::Default) => Table::new(),
            _ => text.parse().map_err(Error::from).map_err(add_path)?,
        };
        let file_table = table.clone();
        let mut inherited = preset
            .map(|_| flatten_table(table.clone()))
            .unwrap_or_default();
        for change in overrides {
            merge_tables(&mut table, change.to_table()?);
            inherited.remove(change.get_key());
        }
        let table = add_implied_keys(table)?;
        let config = Self::from_table(table.clone()).map_err(|error| {
            // The error is the file's only if it also occurs without the overrides.
            match add_implied_keys(file_table).and_then(Self::from_table) {
                Err(file_error) if file_error.to_string() == error.to_string() => add_path(error),
                _ => error,
            }
        })?;
        let keys = flatten_table(table).into_keys();
        let source = ConfigSource {
            preset: preset.unwrap_or_default(),
            explicit_keys: keys.filter(|key| !inherited.contains_key(key)).collect(),
        };
        Ok((config, source))
    }

    /// Keys that the text leaves out keep their values from `default.toml`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::from_table(add_implied_keys(text.parse()?)?)
    }

    fn from_table(changes: Table) -> Result<Self, Error> {
        let mut table: Table = DEFAULT.parse()?;
        merge_tables(&mut table, changes);
        let config: Self = table.try_into()?;
        config.check_ranges()?;
        Ok(config)
    }

    /// Rejects values that are out of range. Call it again after applying flags.
    pub fn check_ranges(&self) -> Result<(), Error> {
        training::check_ranges(&self.training, &self.central)?;
        simulation::check_ranges(&self.simulation)?;
        federation::check_ranges(&self.federation)
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a config is tables of plain values")
    }

    /// A classifier's row for a user is that user's template.
    pub fn shares_classifier(&self) -> bool {
        self.training.objective == Objective::Classifier
    }

    /// A lookup table's delta shows which rows were used, and so what was typed.
    pub fn trains_lookup_tables(&self) -> bool {
        self.training.frozen < FrozenLayers::LookupTables
    }

    /// Whether the run sums population statistics. A classifier does not use them.
    pub fn has_statistics_step(&self) -> bool {
        self.federation.population_statistics && !self.shares_classifier()
    }

    /// Whether the run ends by validating its model. A classifier has no threshold to reject by.
    pub fn has_validation_step(&self) -> bool {
        self.federation.aggregate_metrics && !self.shares_classifier()
    }

    /// Whether clients add noise, key their randomness by their typing, and all weigh the same.
    /// A shared classifier publishes its users' templates anyway, so it is plain FedAvg.
    pub fn hides_contributions(&self) -> bool {
        !self.shares_classifier()
    }
}

/// If `path` does not exist and names a preset, returns that preset's text.
fn read_config_text(path: &Path) -> Result<String, Error> {
    let named_preset = Preset::ALL.into_iter().find(|(_, name, _)| {
        [
            name.to_string(),
            format!("{name}.toml"),
            format!("configs/{name}.toml"),
        ]
        .iter()
        .any(|spelling| path == Path::new(spelling))
    });
    match (
        fed_storage::read_text_bounded(path, MAX_FILE_BYTES),
        named_preset,
    ) {
        (Ok(text), _) => Ok(text),
        (Err(_), Some((.., text))) if !path.is_file() => Ok(text.into()),
        (Err(source), _) => {
            let path = path.into();
            Err(Error::Unreadable { path, source })
        }
    }
}

/// Adds the defaults that depend on another key of `changes`.
fn add_implied_keys(changes: Table) -> Result<Table, Error> {
    let get_text = |table: &str, key: &str| changes.get(table)?.get(key)?.as_str();
    // The default `max_change` is sized for the timing head's larger steps, so another objective
    // gets the bound that release 0.1.0 gave it.
    let for_objective = match get_text("training", "objective") {
        None | Some("likelihood") => "",
        Some(_) => "federation.max_change = 0.02",
    };
    let for_optimizer = match get_text("federation", "server_optimizer") {
        Some("fedavgm") => "federation.server_momentum = 0.9",
        // An adaptive step changes each weight by up to about the learning rate.
        Some("fedadam" | "fedyogi") => "federation.server_learning_rate = 0.01",
        _ => "",
    };
    let mut table = format!("{for_objective}\n{for_optimizer}").parse()?;
    merge_tables(&mut table, changes);
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn presets_round_trip_through_toml() {
        for config in [
            RunConfig::default(),
            RunConfig::get_paper_preset(),
            RunConfig::get_peer_preset(),
        ] {
            assert_eq!(RunConfig::parse(&config.to_toml()).unwrap(), config);
        }
    }

    #[test]
    fn partial_config_overrides_only_its_keys() {
        let mut expected = RunConfig::default();
        expected.training.epochs = 7;
        assert_eq!(
            RunConfig::parse("[training]\nepochs = 7").unwrap(),
            expected
        );
    }

    #[test]
    fn errors_name_the_unknown_or_out_of_range_key() {
        for (text, expected) in [
            ("[training]\nepocs = 1", "epocs"),
            ("[trainig]\nepochs = 1", "trainig"),
            ("[training]\nbatch = 0", "training.batch"),
            ("[training]\nlearning_rate = nan", "training.learning_rate"),
            ("[training]\ndropout = 1.0", "training.dropout"),
            ("[federation]\nfraction = 0.0", "federation.fraction"),
            ("[federation.privacy]\ndelta = 1e-6", "epsilon"),
        ] {
            let message = RunConfig::parse(text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn preset_names_load_without_a_file() {
        let load = |name: &str| RunConfig::load(Some(Path::new(name)));
        assert_eq!(
            load("configs/peer.toml").unwrap(),
            RunConfig::get_peer_preset()
        );
        assert!(load("elsewhere/peer.toml").is_err());
    }
}
