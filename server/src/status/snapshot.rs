//! The state of a run, as `/status.json` serializes it.

use crate::Cost;
use fed_application::ErrorRates;
use fed_privacy::Accountant;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub run: String,
    /// One word, such as `waiting`, `training` or `finished`.
    pub phase: String,
    /// The text after "waiting for". It identifies no client.
    pub waiting_for: String,
    /// The round in progress, starting at 1.
    pub round: u32,
    pub rounds: u32,
    pub clients_connected: usize,
    pub clients_expected: usize,
    pub cohort: usize,
    pub failed_attempts: u64,
    pub secure_aggregation: bool,
    pub privacy: Option<PrivacySpent>,
    /// The committed rounds.
    pub history: Vec<RoundStatus>,
    /// Only under `fed-server serve`. The other fields then describe its current or last run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetStatus>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct FleetStatus {
    pub current_version: u64,
    /// The latest versions and the current one, oldest first.
    pub versions: Vec<VersionStatus>,
    /// The clients that have ever checked in.
    pub clients_known: u64,
    /// Those that have in the last 24 hours.
    pub clients_active: u64,
    /// Since this process started.
    pub check_ins: u64,
    pub runs_finished: u64,
    pub runs_failed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct VersionStatus {
    pub version: u64,
    pub digest: String,
    /// In RFC 3339.
    pub created: String,
    pub withdrawn: bool,
    /// The active clients that use this version.
    pub clients: u64,
    pub error_rates: Option<ErrorRates>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PrivacySpent {
    pub epsilon_spent: f64,
    pub epsilon: f64,
    pub delta: f64,
}

impl From<&Accountant> for PrivacySpent {
    fn from(accountant: &Accountant) -> Self {
        Self {
            epsilon_spent: accountant.compute_epsilon_spent(),
            epsilon: accountant.epsilon(),
            delta: accountant.delta(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RoundStatus {
    pub round: u32,
    pub clients: usize,
    #[serde(flatten)]
    pub cost: Cost,
    pub loss: Option<f64>,
}

impl Status {
    /// The bytes uploaded and downloaded in the committed rounds.
    pub(super) fn sum_traffic(&self) -> (u64, u64) {
        let add_round = |(up, down), round: &RoundStatus| {
            (up + round.cost.bytes_up, down + round.cost.bytes_down)
        };
        self.history.iter().fold((0, 0), add_round)
    }
}
