use std::path::PathBuf;

use anyhow::Result;
use fed_cli::ConfigArgs;
use fed_config::{ConfigSource, RunConfig};

use super::run_options::RunOptions;
use crate::run_directory::manifest::RunManifest;

/// The flags that `fed-server` and `fed-sim run` share. Each overrides the config.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub config: ConfigArgs,
    /// Rounds of training [default: the config's, 5]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Clients in the federation [default: the config's, 100]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// The fraction of the clients that is sampled in each round [default: the config's, 0.1]
    #[arg(long, value_name = "F")]
    fraction: Option<f64>,
    /// A sampled client's passes over its data; raises training.max_steps to at least N [default: the config's]
    #[arg(long, value_name = "N")]
    local_epochs: Option<usize>,
    /// Turn on differential privacy, with this budget for the whole run
    #[arg(long, value_name = "E")]
    epsilon: Option<f64>,
    /// The delta of differential privacy [default: 0.00001]
    #[arg(long, value_name = "D", requires = "epsilon")]
    delta: Option<f64>,
    /// Seeds sampling and training: the same seed gives the same model
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The model to start from [default: the config's]
    #[arg(long, value_name = "DIR")]
    pub model: Option<PathBuf>,
    /// The output directory; an existing run in it resumes [default: a new directory under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

impl RunArgs {
    /// If `--out` contains a run, the values that the user did not set are that run's defaults.
    pub fn into_options(self) -> Result<RunOptions> {
        let (mut config, source) = self.collect_overrides()?.load_with_source()?;
        let manifest = self
            .out
            .as_deref()
            .and_then(|directory| RunManifest::read_from(directory).ok());
        if let Some(manifest) = &manifest {
            let restored = manifest.get_defaults().apply_to(&config, &source)?;
            if restored != config {
                tracing::info!(
                    "the run in --out keeps the defaults of the release that started it"
                );
            }
            config = restored;
        }
        // Release 0.1.0 never raised the limit.
        if manifest.is_none_or(|manifest| manifest.defaults.is_some()) {
            self.raise_step_limit(&mut config, &source);
        }
        config.check_ranges()?;
        Ok(RunOptions {
            config,
            config_source: source,
            seed: self.seed,
            initial_model: self.model,
            output_directory: self.out,
            dataset: None,
        })
    }

    /// `--config` and `--set`, with an override for each flag that has a config key.
    fn collect_overrides(&self) -> Result<ConfigArgs> {
        let mut config = self.config.clone();
        config.add_flag("--rounds", "federation.rounds", self.rounds)?;
        config.add_flag("--clients", "federation.clients", self.clients)?;
        config.add_flag("--fraction", "federation.fraction", self.fraction)?;
        config.add_flag("--epsilon", "federation.privacy.epsilon", self.epsilon)?;
        config.add_flag("--delta", "federation.privacy.delta", self.delta)?;
        config.add_flag("--local-epochs", "training.epochs", self.local_epochs)?;
        Ok(config)
    }

    /// An epoch has at least one step, so epochs above `max_steps` would change nothing. Only a
    /// file that sets both keys asks for that.
    fn raise_step_limit(&self, config: &mut RunConfig, source: &ConfigSource) {
        let training = &mut config.training;
        let is_limit_explicit =
            self.local_epochs.is_none() && source.explicit_keys.contains("training.max_steps");
        if training.epochs > training.max_steps && !is_limit_explicit {
            tracing::info!(
                "training.max_steps is raised from {} to {}, the number of local epochs",
                training.max_steps,
                training.epochs
            );
            training.max_steps = training.epochs;
        }
    }
}
