//! A client of a federation. `session` executes the actions of `fed-federation`'s state machine on
//! one connection, and `client` reconnects until the run has ended. `fleet` polls a
//! coordinator that runs for ever. `keystroke_app` is the application that `fed-client` runs on them.
//! It never imports the coordinator.

mod address;
mod client;
mod compute_pool;
mod contribution_limits;
mod errors;
pub mod fleet;
mod keystroke_app;
mod ledger;
mod model_cache;
mod model_output;
mod part_cache;
mod participation_record;
mod privacy_policy;
mod process;
pub mod service;
mod session;
mod survivor_log;
mod transfer;
mod worker;

pub use address::Address;
pub use client::{Client, FleetDetected};
pub use keystroke_app::KeystrokeClientApp;
pub use model_output::ModelOutput;
pub use privacy_policy::PrivacyPolicy;
pub use process::{Process, ProcessSettings};
