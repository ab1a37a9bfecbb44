//! An application in which each client contributes along its own axis, so that a sum shows which
//! clients are in it and how often, whatever the coordinator reports.

use std::path::Path;

use anyhow::{Result, bail};
use fed_federation::FederationSettings;
use fed_federation::client::ClientUpdate;
use fed_federation::server::{GlobalModel, InitialModel, PublishedModel, ServerApp, Validation};
use fed_secagg::Step;

pub const DELTA: f64 = 0.7;
pub const LOSS: f64 = 2.0;
pub const VALIDATION_METRIC: f64 = 0.25;

pub fn count_examples(client_index: usize) -> usize {
    client_index + 5
}

pub fn compute_update(
    settings: &FederationSettings,
    step: Step,
    client_index: usize,
) -> ClientUpdate {
    let mut values = vec![0.0; settings.client_count];
    values[client_index] = DELTA as f32;
    let example_count = count_examples(client_index);
    let (values, metrics) = match step {
        Step::Round(_) => (values, settings.encode_loss(LOSS, example_count)),
        Step::STATISTICS => (values, Vec::new()),
        Step::VALIDATION => (Vec::new(), vec![VALIDATION_METRIC]),
    };
    ClientUpdate {
        values,
        example_count,
        metrics,
    }
}

pub struct AxisApp;

impl ServerApp for AxisApp {
    fn initialize_model(&self, _: u64, _: &[String]) -> Result<InitialModel> {
        bail!("the state machine starts from a checkpoint")
    }

    fn save_model(&self, _: GlobalModel<'_>, _: &Path) -> Result<()> {
        bail!("the state machine does no I/O")
    }

    fn judge_validation(&self, metrics: &[f64], client_count: usize) -> Validation {
        let mean = metrics[0] / client_count as f64;
        Validation {
            client_count,
            initial: mean.into(),
            trained: mean.into(),
            published: PublishedModel::Final,
            reason: None,
        }
    }
}
