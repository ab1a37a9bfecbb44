//! The state that a run needs to resume after a crash.

use std::collections::BTreeSet;

use bytemuck::cast_slice;
use fed_privacy::Accountant;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::messages::ModelRef;
use crate::names::ClientId;

#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Version 1 has no such field, and its population statistics must be discarded.
    #[serde(default = "get_first_version")]
    pub version: u32,
    #[serde(rename = "steps_done")]
    pub completed_steps: usize,
    pub model: ModelRef,
    #[serde(rename = "velocity")]
    pub optimizer_state: Option<Digest>,
    /// The weights from before the first round, in a run that validates its model.
    pub initial_weights: Option<Digest>,
    /// The population statistics that a run of a fleet starts with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial_population: Option<(Digest, f64)>,
    /// Derived from the first clients' fingerprints when the run begins.
    pub sampling_secret: Option<u64>,
    /// Clients that timed out during the last round or later, and still need the finished model.
    #[serde(default)]
    pub departed: BTreeSet<ClientId>,
    /// The clients to wait for after a restart. Empty until the run has begun.
    pub members: Vec<ClientId>,
    /// The groups of the statistics or validation step in progress. A client declines a second sum
    /// with other peers, so a restart must use the same groups.
    pub groups: Vec<Vec<ClientId>>,
    pub accountant: Option<Accountant>,
    /// The number of a fleet's later runs that the accountant must leave budget for.
    #[serde(default)]
    pub later_run_count: u32,
    /// Every client has saved the finished model.
    #[serde(rename = "over")]
    pub is_finished: bool,
}

fn get_first_version() -> u32 {
    1
}

/// The vectors that a [`Checkpoint`] references by digest. The others are empty.
#[derive(Clone, Default)]
pub struct Tensors {
    pub weights: Vec<f32>,
    pub initial_weights: Vec<f32>,
    pub optimizer_state: Vec<f32>,
    /// The population statistics.
    pub population: Vec<f64>,
    pub initial_population: Vec<f64>,
}

impl Checkpoint {
    pub const VERSION: u32 = 2;

    /// A run before its first step.
    pub fn new(frozen: Digest, weights: &[f32], accountant: Option<Accountant>) -> Self {
        Self {
            version: Self::VERSION,
            completed_steps: 0,
            model: ModelRef {
                frozen,
                weights: Digest::from_values(weights),
                population: None,
            },
            optimizer_state: None,
            initial_weights: None,
            initial_population: None,
            sampling_secret: None,
            departed: BTreeSet::new(),
            members: Vec::new(),
            groups: Vec::new(),
            accountant,
            later_run_count: 0,
            is_finished: false,
        }
    }

    /// Keeps `weights` as the model that validation compares with and falls back to.
    pub fn set_initial_weights(&mut self, tensors: &mut Tensors, weights: Vec<f32>) {
        self.initial_weights = Some(Digest::from_values(&weights));
        tensors.initial_weights = weights;
    }

    /// Starts from `population`, which the model keeps unless the statistics step has a result.
    pub fn set_initial_population(
        &mut self,
        tensors: &mut Tensors,
        population: Vec<f64>,
        noise_std: f64,
    ) {
        self.initial_population = Some((Digest::from_values(&population), noise_std));
        self.model.population = self.initial_population;
        tensors.population.clone_from(&population);
        tensors.initial_population = population;
    }

    pub(super) fn restore_initial_model(&mut self, tensors: &mut Tensors) {
        if let Some(weights) = self.initial_weights {
            (self.model.weights, self.model.population) = (weights, self.initial_population);
            tensors.weights.clone_from(&tensors.initial_weights);
            tensors.population.clone_from(&tensors.initial_population);
        }
    }

    /// Each referenced digest, with its bytes.
    pub fn list_blobs<'a>(&self, tensors: &'a Tensors) -> Vec<(Digest, &'a [u8])> {
        let population = self.model.population.map(|(digest, _)| digest);
        let initial_population = self.initial_population.map(|(digest, _)| digest);
        [
            (Some(self.model.weights), cast_slice(&tensors.weights)),
            (self.initial_weights, cast_slice(&tensors.initial_weights)),
            (self.optimizer_state, cast_slice(&tensors.optimizer_state)),
            (population, cast_slice(&tensors.population)),
            (initial_population, cast_slice(&tensors.initial_population)),
        ]
        .into_iter()
        .filter_map(|(digest, bytes)| Some((digest?, bytes)))
        .collect()
    }
}
