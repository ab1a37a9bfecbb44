//! `fed-sim`: dataset partitioning, simulated federated runs and experiments, with one module per
//! command. May import every library, and the `fed-server` and `fed-client` crates.

mod access;
mod bench;
mod calibrate;
mod commands;
mod compare;
mod curves;
mod data;
mod eval;
mod inspect;
mod pretrain;
mod progress;
mod reproduce;
mod roc;
mod run;
mod score_export;
mod split;
mod sweep;
mod train;

pub use commands::run_program;
pub use roc::{RocCurve, get_det_grid};
pub use run::{Simulation, SimulationData};
