//! The coordinator of a federation. `driver` executes the actions of `fed-federation`'s state
//! machine, `grpc` moves the messages, and `run_directory` stores the run. `fleet` starts a run at
//! each interval. `keystroke` is the application that `fed-server` runs on them.
//! It reads no keystrokes, and never imports the client.

mod authority_args;
mod coordinator;
mod cost;
mod driver;
pub mod fleet;
mod grpc;
mod input;
pub mod invite;
mod keystroke;
mod metrics;
mod options;
mod run_directory;
pub mod status;
pub mod tensorboard;

pub use authority_args::AuthorityArgs;
pub use coordinator::{Coordinator, add_resume_command};
pub use cost::Cost;
pub use driver::{Milestone, Observer};
pub use keystroke::{KeystrokeServerApp, RunArgs, RunOptions, SimulatedDataset, suggest_fraction};
pub use metrics::{
    DataProvenance, FinalStepMetrics, HoldoutEvaluation, HoldoutMetrics, ImpostorAcceptance,
    ImpostorMetrics, Metrics, RoundMetrics,
};
pub use options::{CoordinatorOptions, Tls, parse_listen_address};
