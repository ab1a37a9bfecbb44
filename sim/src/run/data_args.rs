//! The flags that select the data of `run` and `sweep`.

use anyhow::Result;
use fed_keystrokes::Corpus;

use super::test_set::SimulationData;
use crate::data::{DataArgs, ProbeArgs};

#[derive(clap::Args)]
pub struct SimulationDataArgs {
    /// The fraction of the users that never takes part, and is scored too; --seed selects them
    #[arg(long, value_name = "F", value_parser = parse_fraction)]
    holdout: Option<f64>,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    probes: ProbeArgs,
}

/// Owns what a [`SimulationData`] borrows.
pub struct LoadedData {
    corpus: Corpus,
    name: String,
    probes: Option<Corpus>,
    holdout_fraction: Option<f64>,
}

impl SimulationDataArgs {
    pub fn load_data(&self) -> Result<LoadedData> {
        let corpus = self.data.load_corpus()?;
        Ok(LoadedData {
            probes: self.probes.load_probes(&self.data, &corpus)?,
            corpus,
            name: self.data.get_label(),
            holdout_fraction: self.holdout,
        })
    }
}

impl LoadedData {
    pub fn to_simulation_data(&self) -> SimulationData<'_> {
        SimulationData {
            corpus: &self.corpus,
            name: self.name.clone(),
            probes: self.probes.as_ref(),
            holdout_fraction: self.holdout_fraction,
        }
    }
}

pub fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let fraction = text
        .parse()
        .ok()
        .filter(|value| 0.0 < *value && *value < 1.0);
    fraction.ok_or("expected a number above 0 and below 1")
}
