//! `fed-sim run`: the real coordinator and real clients, over gRPC, in one process.

mod command;
mod conditions;
mod data_args;
mod evaluator;
mod impersonation;
mod poisoning;
mod random;
mod simulation;
mod test_set;

pub use command::{Args, run};
pub use data_args::{LoadedData, SimulationDataArgs, parse_fraction};
pub use simulation::{Simulation, hash_corpus};
pub use test_set::SimulationData;
