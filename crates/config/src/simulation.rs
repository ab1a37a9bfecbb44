//! The `[simulation]` table, which only `fed-sim` acts on.

use serde::{Deserialize, Serialize};

use crate::error::{Error, check_limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SimulationSection {
    /// The probability that a client uploads nothing in a round.
    pub dropout_rate: f64,
    /// The probability that a client completes only a random part of a round's local training.
    pub straggler_rate: f64,
    /// The fraction of the clients that carries out `attack`.
    pub attacker_fraction: f64,
    pub attack: Attack,
    /// Multiplies an attacker's delta.
    pub attack_scale: f64,
    /// The user whom [`Attack::Impersonate`] tries to get accepted. If empty, the seed selects one.
    pub impostor: String,
    /// The number of final rounds that [`Attack::Impersonate`] poisons even if no attacker is sampled.
    pub worst_case_rounds: u32,
    /// The most users that take part; 0 is all.
    pub max_users: usize,
    /// The most participating users that are scored; 0 is all.
    pub max_scored_users: usize,
    /// The model is scored after every round whose number is a multiple of this; 0 is never.
    pub eval_interval: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attack {
    /// Uploads `-attack_scale * delta`.
    SignFlip,
    /// Uploads `attack_scale * delta`.
    Scale,
    /// Optimizes its uploads so that other users' profiles accept `impostor`.
    Impersonate,
}

pub(crate) fn check_ranges(simulation: &SimulationSection) -> Result<(), Error> {
    let limits = [
        ("dropout_rate", simulation.dropout_rate, 0.0, 1.0),
        ("straggler_rate", simulation.straggler_rate, 0.0, 1.0),
        ("attacker_fraction", simulation.attacker_fraction, 0.0, 1.0),
        ("attack_scale", simulation.attack_scale, 0.0, 1e6),
    ];
    check_limits("simulation.", &limits)?;
    for (key, count) in [
        ("max_users", simulation.max_users),
        ("max_scored_users", simulation.max_scored_users),
    ] {
        if count == 1 {
            return Err(Error::Invalid(format!(
                "simulation.{key} is 1; it must be at least 2, or 0 for all users"
            )));
        }
    }
    Ok(())
}
