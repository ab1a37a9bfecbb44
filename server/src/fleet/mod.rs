//! `fed-server serve`: a coordinator that starts a run at each interval, and publishes numbered models.
//!
//! ```text
//! fleet.json     the fleet's ID, and the location of its database
//! fleet.sqlite   the default database: versions and their parts, runs, check-ins, the privacy budget
//! model/         the current version; derived from the database
//! parts/DIGEST   its parts, which clients fetch; derived from the database
//! runs/NUMBER/   a run's metrics and report, and its checkpoint while it is in progress
//! ```

mod admission;
mod catalog;
mod commands;
mod coordinator;
mod directory;
mod initialization;
mod options;
mod run;
mod scheduler;
mod service;
mod shared_state;
mod store;

pub use commands::{ListArgs, RollbackArgs};
pub use coordinator::FleetCoordinator;
pub use options::{FleetArgs, FleetOptions};
