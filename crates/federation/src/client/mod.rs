//! A client's side of the protocol.

mod app;
mod state_machine;

pub use app::{ClientApp, ClientUpdate, TaskContext};
pub use state_machine::{Action, BindSurvivors, ClientStateMachine, Event, StoreLog};
