//! What a client needs of the application.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::messages::Task;
use crate::names::ClientId;
use crate::run_context::RunContext;
use crate::settings::{AppConfig, FederationSettings};

/// What a client adds to one sum, before it is clipped, encoded and masked.
pub struct ClientUpdate {
    /// The delta of each weight in a round, or the client's statistics.
    pub values: Vec<f32>,
    /// The weight of `values` in a round.
    pub example_count: usize,
    /// From [`FederationSettings::encode_loss`] in a round, or the validation metrics.
    pub metrics: Vec<f64>,
}

/// Who computes an update, and for which sum.
#[derive(Clone, Copy)]
pub struct TaskContext<'a> {
    pub run: &'a RunContext,
    pub task: &'a Task,
    pub client: &'a ClientId,
}

/// One client's data, and the computations on it.
///
/// The functions without `self` decode what the coordinator sent, which is untrusted. A process
/// calls them once and shares the result among its clients.
pub trait ClientApp: Send + Sync + 'static {
    /// The part of a model that no round changes.
    type Frozen: Clone + Send + Sync + 'static;
    /// A whole model. It is cloned for each client that uses it.
    type Model: Clone + Send + Sync + 'static;

    /// Derives the run's configuration from [`AppConfig::text`]. The default is the inverse of
    /// [`AppConfig::from_settings`].
    fn parse_config(text: &str) -> Result<(FederationSettings, AppConfig)> {
        let settings = serde_json::from_str(text)?;
        let app_config = AppConfig::from_settings(&settings);
        Ok((settings, app_config))
    }

    fn decode_frozen(bytes: &[u8], config: &AppConfig) -> Result<Self::Frozen>;

    /// The client downloads no weights of any other length.
    fn count_weights(frozen: &Self::Frozen) -> usize;

    fn build_model(frozen: &Self::Frozen, weights: &[f32]) -> Result<Self::Model>;

    /// Creates `directory`, and writes the finished model into it.
    fn save_model(model: &Self::Model, directory: &Path) -> Result<()>;

    /// Local training from the global `weights`.
    fn train(
        &self,
        context: TaskContext<'_>,
        frozen: &Self::Frozen,
        weights: &[f32],
    ) -> Result<ClientUpdate>;

    /// Called before the client sends anything, which an error prevents.
    fn accept_run(&self, run: &RunContext) -> Result<()> {
        ensure!(
            run.settings.secure_aggregation,
            "the run has secure_aggregation off, so the coordinator could read this client's update"
        );
        Ok(())
    }

    /// The label map, under [`FederationSettings::requires_labels`].
    fn get_labels(&self) -> &[String] {
        &[]
    }

    /// A one-way hash of the client's data, under [`FederationSettings::has_client_noise`].
    fn compute_fingerprint(&self) -> u64 {
        0
    }

    /// The client's term of the population statistics.
    fn compute_statistics(
        &self,
        _context: TaskContext<'_>,
        _model: &Self::Model,
    ) -> Result<Vec<f32>> {
        bail!("this application has no population statistics")
    }

    /// The length of the population statistics that [`Self::apply_statistics`] takes.
    fn count_statistics(_model: &Self::Model) -> usize {
        0
    }

    /// `noise_std` is the standard deviation of the differential privacy noise in `statistics`.
    fn apply_statistics(
        _model: Self::Model,
        _statistics: &[f64],
        _noise_std: f64,
    ) -> Result<Self::Model> {
        bail!("this application has no population statistics")
    }

    /// [`FederationSettings::validation_metric_count`] metrics of the two models on held-out data.
    fn validate_models(
        &self,
        _context: TaskContext<'_>,
        _initial: &Self::Model,
        _trained: &Self::Model,
    ) -> Result<Vec<f64>> {
        bail!("this application has no validation")
    }

    /// Called before the finished model is built, so that training buffers can be freed.
    fn finish_training(&self) {}
}
