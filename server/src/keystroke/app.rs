use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use fed_application::{HistogramLayout, build_aggregator, build_optimizer};
use fed_biometrics::StatisticsSum;
use fed_config::RunConfig;
use fed_federation::FederationSettings;
use fed_federation::aggregator::Aggregator;
use fed_federation::optimizer::ServerOptimizer;
use fed_federation::server::{GlobalModel, GroupSum, InitialModel, ServerApp, Validation};
use fed_model::{FrozenPart, Model};

use super::statistics_outliers::{count_min_groups, find_outlier_groups};
use super::validation::compare_models;

/// TempCharBERT, as the coordinator sees it.
pub struct KeystrokeServerApp {
    config: RunConfig,
    /// Replaces the config's initial model.
    initial_model: Option<PathBuf>,
    frozen: OnceLock<FrozenPart>,
}

impl KeystrokeServerApp {
    pub fn new(config: RunConfig, initial_model: Option<PathBuf>) -> Self {
        Self {
            config,
            initial_model,
            frozen: OnceLock::new(),
        }
    }

    pub fn get_frozen_part(&self) -> Result<&FrozenPart> {
        self.frozen
            .get()
            .context("the run has not loaded its model")
    }

    /// Copies the weights.
    pub fn build_model(&self, GlobalModel { digests, tensors }: GlobalModel<'_>) -> Result<Model> {
        let model = self.get_frozen_part()?.build_model(&tensors.weights)?;
        Ok(match digests.population {
            Some((_, noise_std)) => model.with_statistics_sum(&tensors.population, noise_std)?,
            None => model,
        })
    }
}

impl ServerApp for KeystrokeServerApp {
    fn initialize_model(&self, seed: u64, labels: &[String]) -> Result<InitialModel> {
        let model =
            Model::build_initial(&self.config, self.initial_model.as_deref(), labels, seed)?;
        model.check_training(&self.config)?;
        Ok(InitialModel {
            frozen: model.serialize_frozen_part(&self.config)?,
            weights: model.flatten_trainable_weights(&self.config)?,
        })
    }

    fn save_model(&self, model: GlobalModel<'_>, directory: &Path) -> Result<()> {
        Ok(self.build_model(model)?.save(directory)?)
    }

    fn prefetch_model(&self) -> Result<()> {
        if self.initial_model.is_none() {
            Model::prefetch_backbone(&self.config)?;
        }
        Ok(())
    }

    fn rebuild_v1_initial_weights(&self, seed: u64) -> Result<Vec<f32>> {
        if self.initial_model.is_some() || !self.config.model.pretrained {
            return Ok(self.initialize_model(seed, &[])?.weights);
        }
        // The run started from the pretrained weights of its own release.
        Ok(Model::load_release_1(&self.config.model)?.flatten_trainable_weights(&self.config)?)
    }

    fn load_frozen(&self, frozen: &[u8]) -> Result<()> {
        let frozen = FrozenPart::from_bytes(frozen, &self.config)?;
        self.frozen
            .set(frozen)
            .ok()
            .context("an application serves only one run")
    }

    fn create_optimizer(&self, _: &FederationSettings) -> Box<dyn ServerOptimizer> {
        build_optimizer(&self.config)
    }

    fn create_aggregator(&self) -> Box<dyn Aggregator> {
        build_aggregator(&self.config)
    }

    /// A simulated dropout would recur if the run were resumed.
    fn skips_failed_rounds(&self) -> bool {
        self.config.simulation.dropout_rate > 0.0
    }

    fn count_statistics(&self, weights: &[f32]) -> Result<usize> {
        Ok(self
            .get_frozen_part()?
            .build_model(weights)?
            .count_statistics())
    }

    fn count_clients_for_statistics(&self, noise_std: f64) -> usize {
        fed_biometrics::count_clients_for_statistics(noise_std)
    }

    fn count_min_statistics_groups(&self, client_count: usize) -> usize {
        count_min_groups(client_count)
    }

    fn find_outlier_groups(&self, groups: &[GroupSum<'_>]) -> Vec<usize> {
        find_outlier_groups(groups)
    }

    fn add_statistics(
        &self,
        statistics: &mut Vec<f64>,
        GroupSum { sum, min_survivors }: GroupSum<'_>,
    ) {
        let mut group = StatisticsSum::default();
        group.add_partial_sum(sum.iter_sums(), sum.get_client_count(), min_survivors);
        let group = group.into_vector();
        statistics.resize(group.len(), 0.0);
        for (total, value) in statistics.iter_mut().zip(group) {
            *total += value;
        }
    }

    fn judge_validation(&self, metrics: &[f64], client_count: usize) -> Validation {
        match HistogramLayout::new(self.config.federation.privacy.is_some()).decode(metrics) {
            Some([initial, trained]) => compare_models(&initial, &trained, client_count),
            None => Validation::from_failure("no client has held-out samples that can be scored"),
        }
    }
}
