//! The inputs and outputs of the coordinator's state machine.

use std::time::Duration;

use fed_secagg::Step;

use super::validation::Validation;
use crate::messages::{ClientMessage, ServerMessage};
use crate::names::ClientId;

/// The time since any fixed instant.
pub type Time = Duration;

pub enum Event {
    /// A second connection under one name replaces the first.
    Connected {
        client: ClientId,
        /// A one-way hash of the client's data.
        fingerprint: u64,
    },
    Disconnected(ClientId),
    /// Disconnected, and not expected to reconnect.
    Evicted(ClientId),
    Received(ClientId, ClientMessage),
    /// Complete, and verified against its digest.
    Uploaded {
        client: ClientId,
        attempt: u64,
        bytes: Vec<u8>,
    },
    /// The state machine's deadline has passed.
    Tick,
}

/// To be executed in the order of the fields, and before the next event.
#[derive(Default)]
pub struct Actions {
    /// A step has ended. Record its outcome in the same commit.
    pub outcome: Option<StepOutcome>,
    /// Store the checkpoint and its tensors durably.
    pub should_commit: bool,
    pub messages: Vec<(ClientId, ServerMessage)>,
    /// The run has ended.
    pub exit: Option<Result<(), RetriesExhausted>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepOutcome {
    pub step: Step,
    /// The number of clients in the sum.
    pub client_count: usize,
    pub loss: Option<f64>,
    /// Set if the step has no sum.
    pub no_result: Option<NoResult>,
    /// Set for the validation step, however it ended.
    pub validation: Option<Validation>,
}

impl StepOutcome {
    pub(super) fn new(step: Step, client_count: usize) -> Self {
        Self {
            step,
            client_count,
            loss: None,
            no_result: None,
            validation: None,
        }
    }
}

/// Why a step has no result.
#[derive(Clone, Debug, PartialEq)]
pub enum NoResult {
    /// Its result would have disclosed too much, or been dominated by noise.
    Skipped(String),
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{} failed {attempt_count} times, last because {reason}", describe_step(*.step))]
pub struct RetriesExhausted {
    pub step: Step,
    pub attempt_count: u32,
    pub reason: String,
}

/// What the run is doing, in text that names no client.
#[derive(Debug, PartialEq)]
pub struct Activity {
    pub phase: &'static str,
    pub waiting_for: String,
    pub cohort_size: usize,
}

/// The name of `step` in messages.
pub fn describe_step(step: Step) -> String {
    match step {
        Step::Round(round) => format!("round {round}"),
        Step::STATISTICS => "the population statistics step".into(),
        Step::VALIDATION => "the validation step".into(),
    }
}
