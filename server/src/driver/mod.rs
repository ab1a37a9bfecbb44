//! Feeds events to the state machine, and executes its actions. It runs on its own thread, so that
//! summing and writing never delay the network's replies to pings.

mod event_loop;
mod initial_state;
mod polling;
mod recorder;
mod status_reporter;
mod streams;

pub use event_loop::{DriverResources, drive_run};
pub use initial_state::{InitialState, create_first_commit};
pub use polling::count_max_non_training;
pub use recorder::{Milestone, Observer, RunMode};
pub use status_reporter::build_initial_status;
