//! The messages between the two state machines. The transport converts them to its wire format.

use std::sync::Arc;

use fed_secagg::{Phase, SecAggSession, Step};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::names::ClientId;
use crate::run_context::RunContext;

#[derive(Clone, Debug, PartialEq)]
pub enum ServerMessage {
    Welcome,
    Task(Arc<Task>),
    Exchange(Exchange),
    /// The attempt continues or ends without this client.
    Cancel {
        attempt: u64,
    },
    /// The run has ended with this model.
    Finished(ModelRef),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClientMessage {
    Exchange(Exchange),
    /// Has no text, so that no client data can leak through an error.
    Decline {
        attempt: u64,
        /// The client's privacy rules forbid this sum. Otherwise its computation failed.
        is_policy_violation: bool,
    },
    /// The client has stored the finished model.
    ModelSaved,
}

/// One message of secure aggregation: the coordinator's starts `phase`, and a client's replies to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub attempt: u64,
    pub phase: Phase,
    pub payload: Vec<u8>,
}

/// The blobs of one model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelRef {
    /// Bytes that no round changes, in the application's format.
    pub frozen: Digest,
    /// The trainable weights, as `f32`.
    pub weights: Digest,
    /// The population statistics, as `f64`, and the standard deviation of their differential
    /// privacy noise.
    pub population: Option<(Digest, f64)>,
}

impl ModelRef {
    pub fn without_population(self) -> Self {
        Self {
            population: None,
            ..self
        }
    }

    pub fn list_digests(&self) -> Vec<Digest> {
        let population = self.population.map(|(digest, _)| digest);
        Vec::from_iter([self.frozen, self.weights].into_iter().chain(population))
    }

    /// The bytes that keys and participation logs identify the model by: tagged fields, with
    /// lengths in LEB128 and zeros omitted. A change needs a new protocol version.
    pub fn to_canonical_bytes(&self) -> Vec<u8> {
        let (population, noise_std) = self.population.unzip();
        let blobs = [Some(self.frozen), Some(self.weights), population];
        let mut bytes = Vec::new();
        for (tag, blob) in [0x0a, 0x12, 0x1a].into_iter().zip(blobs) {
            let Some(Digest { hash, mut length }) = blob else {
                continue;
            };
            let mut field = [&[0x0a, 32], &hash[..]].concat();
            field.extend((length > 0).then_some(0x10));
            while length > 0 {
                field.push((length & 0x7f) as u8 | u8::from(length > 0x7f) << 7);
                length >>= 7;
            }
            bytes.extend([tag, field.len() as u8].into_iter().chain(field));
        }
        if let Some(noise_std) = noise_std.filter(|&noise_std| noise_std != 0.0) {
            bytes.extend([0x21].into_iter().chain(noise_std.to_le_bytes()));
        }
        bytes
    }
}

/// A request to contribute to one sum.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Identifies the sum in every later message. It never repeats, even after a restart.
    pub attempt: u64,
    pub step: Step,
    pub model: ModelRef,
    pub cohort: Vec<ClientId>,
    /// Changes when any member's data does, so that all members then draw new noise.
    pub nonce: u64,
    /// The weights that the validation step compares `model` with.
    pub initial_weights: Option<Digest>,
    /// The population statistics of those weights, if they are from an earlier run of a fleet.
    pub initial_population: Option<(Digest, f64)>,
}

impl Task {
    /// The secure aggregation session that this task's masks are bound to.
    pub(crate) fn build_session(
        &self,
        context: &RunContext,
    ) -> Result<SecAggSession, fed_secagg::Error> {
        let model = Digest::from_bytes(&self.model.to_canonical_bytes()).hash;
        SecAggSession::new(
            &context.format_key_context(),
            self.step,
            model,
            self.list_names(),
        )
    }

    /// Identifies everything but a client's own data that decides its update for this task. The
    /// client draws the same noise for the same scope in any run, and other noise for any other.
    pub fn compute_noise_scope(&self, context: &RunContext) -> Digest {
        let mut names = self.list_names();
        names.sort();
        let training = matches!(self.step, Step::Round(_))
            .then_some((context.seed, &context.app_config.training));
        let step = self.step.to_string();
        let scope = serde_json::json!([step, self.model, names, self.nonce, training]);
        Digest::from_bytes(scope.to_string().as_bytes())
    }

    pub fn list_names(&self) -> Vec<String> {
        self.cohort.iter().map(ClientId::to_string).collect()
    }
}
