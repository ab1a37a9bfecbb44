//! What the coordinator needs of the application.

use std::path::Path;

use anyhow::Result;
use fed_secagg::{MIN_COHORT_SIZE, UnmaskedSum};

use super::checkpoint::Tensors;
use super::validation::Validation;
use crate::aggregator::{Aggregator, WeightedMean};
use crate::messages::ModelRef;
use crate::optimizer::{FedAvg, FedAvgM, ServerOptimizer};
use crate::settings::FederationSettings;

/// The model before the first round.
pub struct InitialModel {
    /// Sent to clients unchanged, for `ClientApp::decode_frozen`.
    pub frozen: Vec<u8>,
    pub weights: Vec<f32>,
}

/// The coordinator's current model.
#[derive(Clone, Copy)]
pub struct GlobalModel<'a> {
    pub digests: ModelRef,
    pub tensors: &'a Tensors,
}

/// One group's unmasked sum of statistics.
pub struct GroupSum<'a> {
    pub sum: &'a UnmaskedSum,
    /// The fewest survivors with which the sum could have been unmasked.
    pub min_survivors: usize,
}

/// A run of rounds alone needs only the first two methods.
pub trait ServerApp: Send + Sync {
    /// `labels` is empty unless [`FederationSettings::requires_labels`] is set.
    fn initialize_model(&self, seed: u64, labels: &[String]) -> Result<InitialModel>;

    /// Creates `directory`, and writes the published model into it.
    fn save_model(&self, model: GlobalModel<'_>, directory: &Path) -> Result<()>;

    /// Called instead of [`Self::initialize_model`] while the labels are unknown, so that a missing
    /// file or download fails before any client connects.
    fn prefetch_model(&self) -> Result<()> {
        Ok(())
    }

    /// The initial weights of a run whose checkpoint has version 1, which does not store them.
    fn rebuild_v1_initial_weights(&self, seed: u64) -> Result<Vec<f32>> {
        Ok(self.initialize_model(seed, &[])?.weights)
    }

    /// Called when a process starts or resumes a run, before any method that takes weights.
    fn load_frozen(&self, _frozen: &[u8]) -> Result<()> {
        Ok(())
    }

    fn create_optimizer(&self, settings: &FederationSettings) -> Box<dyn ServerOptimizer> {
        let (learning_rate, momentum) = (settings.server_learning_rate, settings.server_momentum);
        if momentum == 0.0 {
            Box::new(FedAvg { learning_rate })
        } else {
            Box::new(FedAvgM {
                learning_rate,
                momentum,
            })
        }
    }

    /// Called for each round. Differential privacy is accounted for a mean, so under it the
    /// coordinator uses [`NoisyMean`](crate::aggregator::NoisyMean) instead.
    fn create_aggregator(&self) -> Box<dyn Aggregator> {
        Box::new(WeightedMean::default())
    }

    /// Whether a round whose attempts all fail has no result. By default it stops the run, which
    /// can then be resumed.
    fn skips_failed_rounds(&self) -> bool {
        false
    }

    /// The number of values in one client's statistics.
    fn count_statistics(&self, _weights: &[f32]) -> Result<usize> {
        Ok(0)
    }

    /// The fewest clients whose summed statistics may be published, and are useful under noise of
    /// `noise_std` on each value.
    fn count_clients_for_statistics(&self, _noise_std: f64) -> usize {
        MIN_COHORT_SIZE
    }

    /// The fewest groups in which `client_count` clients sum their statistics.
    fn count_min_statistics_groups(&self, _client_count: usize) -> usize {
        1
    }

    /// The indices of the `groups` to leave out of the population statistics. Not called under
    /// differential privacy, whose accounting assumes a plain sum.
    fn find_outlier_groups(&self, _groups: &[GroupSum<'_>]) -> Vec<usize> {
        Vec::new()
    }

    /// Adds `group` to `statistics`, which is empty before the first group and becomes the model's
    /// population statistics after the last. It must start with the summed values, to which
    /// differential privacy adds noise. Public counts may follow them.
    fn add_statistics(&self, statistics: &mut Vec<f64>, group: GroupSum<'_>) {
        statistics.resize(group.sum.iter_sums().len(), 0.0);
        for (total, value) in statistics.iter_mut().zip(group.sum.iter_sums()) {
            *total += value;
        }
    }

    /// Chooses the model to publish, from the validation `metrics` summed over `client_count` clients.
    fn judge_validation(&self, _metrics: &[f64], _client_count: usize) -> Validation {
        Validation::from_failure("this application has no validation")
    }
}
