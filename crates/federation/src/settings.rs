//! What the federation needs to know of a run's configuration.

use std::time::Duration;

use fed_secagg::{ClippingBounds, Encoding, MIN_COHORT_SIZE, Step};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A larger loss is reported as this value. A uniform guess among a million classes loses 14.
const MAX_LOSS: f64 = 32.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FederationSettings {
    pub rounds: u32,
    pub client_count: usize,
    /// The fraction of `client_count` that is sampled in each round.
    pub fraction: f64,
    /// Whether the rounds are masked. The steps after them always are.
    pub secure_aggregation: bool,
    /// FedAvgM's beta; 0 selects FedAvg.
    pub server_momentum: f64,
    pub server_learning_rate: f64,
    /// The L2 clipping bound of one delta.
    pub clip_norm: f64,
    /// The L-infinity clipping bound of one delta. It also sets the fixed-point resolution.
    pub max_change: f64,
    /// The cap on the example count by which a delta is weighted.
    pub max_examples: u32,
    /// Whether each upload of a round includes the training loss.
    pub reports_loss: bool,
    /// Whether clients add noise that is keyed by their data. Sampling is then secret, and a client
    /// unmasks one set of survivors for each noise scope.
    pub has_client_noise: bool,
    /// Whether the model is sized by a label map that every client declares.
    pub requires_labels: bool,
    /// `None` if no population statistics are summed after the last round.
    pub statistics: Option<StatisticsBounds>,
    /// The number of metrics in one client's validation result, each from 0 to 1. `None` if the
    /// final model is not validated.
    pub validation_metric_count: Option<usize>,
    /// The most clients in one masked sum of statistics or validation metrics.
    pub max_group_size: usize,
    pub privacy: Option<PrivacyBudget>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatisticsBounds {
    /// The L2 bound of one client's statistics, with the client's own noise.
    pub norm_bound: f64,
    /// The L2 bound without that noise.
    pub sensitivity: f64,
}

/// Central, client-level differential privacy over the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrivacyBudget {
    pub epsilon: f64,
    pub delta: f64,
    /// Replaces [`FederationSettings::clip_norm`].
    pub clip_norm: f64,
}

/// These may change when a run resumes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    /// For a client to download the model, train and upload.
    pub round: Duration,
    /// For each other reply of secure aggregation.
    pub reply: Duration,
    /// For a peer to answer a ping.
    pub keepalive: Duration,
    /// For a disconnected client to reconnect.
    pub rejoin: Duration,
    /// The number of cohorts to try for one step.
    pub max_attempts: u32,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            round: Duration::from_secs(1800),
            reply: Duration::from_secs(60),
            keepalive: Duration::from_secs(30),
            rejoin: Duration::from_secs(20),
            max_attempts: 5,
        }
    }
}

impl FederationSettings {
    /// FedAvg with secure aggregation over all clients in every round, and no step after the rounds.
    pub fn new(client_count: usize, rounds: u32) -> Self {
        Self {
            rounds,
            client_count,
            fraction: 1.0,
            secure_aggregation: true,
            server_momentum: 0.0,
            server_learning_rate: 1.0,
            clip_norm: 1.0,
            max_change: 1.0,
            max_examples: 100,
            reports_loss: true,
            has_client_noise: false,
            requires_labels: false,
            statistics: None,
            validation_metric_count: None,
            max_group_size: 128,
            privacy: None,
            timeouts: Timeouts::default(),
        }
    }

    pub fn get_cohort_size(&self) -> usize {
        ((self.client_count as f64 * self.fraction).round() as usize).max(1)
    }

    /// The steps of the run, in order.
    pub fn list_steps(&self) -> impl Iterator<Item = Step> + use<> {
        (1..=self.rounds)
            .map(Step::Round)
            .chain(self.statistics.map(|_| Step::STATISTICS))
            .chain(self.validation_metric_count.map(|_| Step::VALIDATION))
    }

    /// One client's statistics can identify it, so no setting unmasks them.
    pub fn is_masked(&self, step: Step) -> bool {
        self.secure_aggregation || !matches!(step, Step::Round(_))
    }

    pub fn get_min_cohort_size(&self, step: Step) -> usize {
        if self.is_masked(step) {
            MIN_COHORT_SIZE
        } else {
            1
        }
    }

    /// The fewest clients with which every step can run.
    pub fn get_min_client_count(&self) -> usize {
        let sizes = self.list_steps().map(|step| self.get_min_cohort_size(step));
        sizes.max().unwrap_or(1)
    }

    /// The fixed-point encoding of an upload of `value_count` values.
    pub fn build_encoding(
        &self,
        step: Step,
        value_count: usize,
        cohort_size: usize,
    ) -> Result<Encoding, fed_secagg::Error> {
        let metric_bounds = self.get_metric_bounds(step);
        if let Step::Round(_) = step {
            return Encoding::with_example_weights(
                value_count,
                cohort_size,
                self.get_bounds(),
                &metric_bounds,
            );
        }
        // Validation has no values for this to bound.
        let norm_bound = self.statistics.map_or(1.0, |bounds| bounds.norm_bound);
        Encoding::with_equal_weights(value_count, cohort_size, norm_bound, &metric_bounds)
    }

    /// Under differential privacy, all clients have the same weight.
    fn get_bounds(&self) -> ClippingBounds {
        let (clip_norm, max_examples) = match self.privacy {
            Some(privacy) => (privacy.clip_norm, 1),
            None => (self.clip_norm, self.max_examples),
        };
        ClippingBounds {
            clip_norm,
            max_change: self.max_change.min(clip_norm),
            max_examples,
        }
    }

    /// The upper bound of each metric that one client sends in `step`.
    pub(crate) fn get_metric_bounds(&self, step: Step) -> Vec<f64> {
        match step {
            Step::Round(_) => self.encode_loss(MAX_LOSS, usize::MAX),
            Step::STATISTICS => Vec::new(),
            Step::VALIDATION => vec![1.0; self.validation_metric_count.unwrap_or(0)],
        }
    }

    /// A round's metrics: `loss`, weighted as the delta is.
    pub fn encode_loss(&self, loss: f64, example_count: usize) -> Vec<f64> {
        let weight = example_count.min(self.get_bounds().max_examples as usize) as f64;
        Vec::from_iter(self.reports_loss.then_some(weight * loss))
    }

    /// The cohort's mean loss, from `metrics`, the sum of [`Self::encode_loss`].
    pub(crate) fn decode_mean_loss(example_count: u64, metrics: &[f64]) -> Option<f64> {
        let mean = metrics.first()? / example_count.max(1) as f64;
        Some(mean.clamp(0.0, MAX_LOSS))
    }
}

/// The application's configuration, which the federation transmits and hashes but never interprets.
#[derive(Clone, Debug, PartialEq)]
pub struct AppConfig {
    /// Sent to each client, which derives the other fields and the [`FederationSettings`] from it.
    pub text: String,
    /// Everything that decides the model, and so no timeout. It enters every key of secure
    /// aggregation. Otherwise a coordinator could configure all clients but one not to train, and
    /// read that client's update in the sum.
    pub key_material: Vec<Value>,
    /// What decides a client's delta besides the model, the seed and the client's data.
    pub training: Value,
}

impl AppConfig {
    /// For an application with no configuration but `settings`. The text is JSON.
    pub fn from_settings(settings: &FederationSettings) -> Self {
        let without_timeouts = FederationSettings {
            timeouts: Timeouts::default(),
            ..settings.clone()
        };
        Self {
            text: json!(settings).to_string(),
            key_material: vec![json!(without_timeouts)],
            training: Value::Null,
        }
    }
}
