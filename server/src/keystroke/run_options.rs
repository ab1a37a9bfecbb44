use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use fed_application::{build_app_config, build_settings};
use fed_config::{ConfigSource, RunConfig};
use fed_model::Model;

use super::app::KeystrokeServerApp;
use crate::options::{CoordinatorOptions, Tls, find_valid_fraction};
use crate::run_directory::manifest::ManifestSettings;

/// A run of the keystroke application.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub config: RunConfig,
    pub config_source: ConfigSource,
    pub seed: u64,
    /// Replaces the config's initial model.
    pub initial_model: Option<PathBuf>,
    /// `None` creates a directory under `runs/`.
    pub output_directory: Option<PathBuf>,
    pub dataset: Option<SimulatedDataset>,
}

/// All that a coordinator learns of the simulator's corpus.
#[derive(Clone)]
pub struct SimulatedDataset {
    /// For the report.
    pub name: String,
    /// So that a run does not resume on another corpus.
    pub digest: String,
    /// Of `--probes`.
    pub probes_digest: Option<String>,
    /// `--holdout`.
    pub holdout_fraction: Option<f64>,
}

impl RunOptions {
    /// The coordinator's options, and the application in them.
    pub fn build_coordinator_options(
        &self,
        tls: Tls,
    ) -> Result<(CoordinatorOptions, Arc<KeystrokeServerApp>)> {
        let Self {
            config,
            initial_model,
            dataset,
            ..
        } = self;
        config.check_ranges()?;
        fed_application::check_aggregator(config)?;
        if dataset.is_none() && config.simulation != RunConfig::default().simulation {
            tracing::warn!("the config's [simulation] table applies only to fed-sim");
        }
        let model_digest = initial_model
            .as_deref()
            .map(Model::hash_weights_file)
            .transpose()?;
        let mut manifest_settings = ManifestSettings::from_config(config, &self.config_source)
            .with_flag("--model", model_digest);
        if let Some(dataset) = dataset {
            manifest_settings = manifest_settings
                .with_flag("--data", &dataset.digest)
                .with_flag("--probes", &dataset.probes_digest)
                .with_flag("--holdout", dataset.holdout_fraction);
        }
        let app = Arc::new(KeystrokeServerApp::new(
            config.clone(),
            initial_model.clone(),
        ));
        let options = CoordinatorOptions {
            app_config: build_app_config(config),
            seed: self.seed,
            output_directory: self.output_directory.clone(),
            dataset_name: dataset.as_ref().map(|dataset| dataset.name.clone()),
            manifest_settings: Some(manifest_settings),
            ..CoordinatorOptions::new(app.clone(), build_settings(config), tls)
        };
        Ok((options, app))
    }
}

/// If the cohort of `config` is too small or too large, a `--fraction` that makes it valid.
pub fn suggest_fraction(config: &RunConfig) -> Option<f64> {
    find_valid_fraction(&build_settings(config))
}
