//! The coordinator's logic, with no I/O: events and the time go in, and actions come out.
//!
//! A run is a list of steps: the rounds, the population statistics, and validation. After
//! `wait_for_clients`, each step passes through `client_sampling`, `aggregation` and `retry` until
//! a sum is unmasked, and `round` or `grouped_steps` then applies it. `model_distribution` sends the
//! finished model to the clients.

mod aggregation;
mod app;
mod budget;
mod checkpoint;
mod client_sampling;
mod events;
mod group_aggregation;
mod grouped_steps;
mod model_distribution;
mod registry;
mod retry;
mod round;
mod state;
mod state_machine;
mod validation;
mod wait_for_clients;

pub use app::{GlobalModel, GroupSum, InitialModel, ServerApp};
pub use budget::log_required_clients;
pub use checkpoint::{Checkpoint, Tensors};
pub use events::{
    Actions, Activity, Event, NoResult, RetriesExhausted, StepOutcome, Time, describe_step,
};
pub use state::Setup;
pub use state_machine::ServerStateMachine;
pub use validation::{PublishedModel, Validation};
pub use wait_for_clients::describe_initial_wait;
