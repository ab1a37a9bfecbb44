//! `--config` and `--set`.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fed_config::{ConfigSource, Override, RunConfig};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ConfigArgs {
    /// The run config [default: the built-in default.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Override a config key, as in federation.aggregator=median; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub overrides: Vec<Override>,
}

impl ConfigArgs {
    /// Adds the `value` of `flag`, if it was given, as an override of `key`.
    pub fn add_flag(&mut self, flag: &str, key: &str, value: Option<impl Display>) -> Result<()> {
        if let Some(value) = value {
            ensure!(
                self.overrides.iter().all(|other| other.get_key() != key),
                "{flag} and --set both specify {key}; remove one of them"
            );
            self.overrides.push(Override::new(key, value)?);
        }
        Ok(())
    }

    pub fn load_config(&self) -> Result<RunConfig> {
        Ok(self.load_with_source()?.0)
    }

    pub fn load_with_source(&self) -> Result<(RunConfig, ConfigSource)> {
        Ok(RunConfig::load_with_overrides(
            self.config.as_deref(),
            &self.overrides,
        )?)
    }
}
