//! The agent's decisions, without I/O: inputs and the time go in, and actions come out.

mod audit;
mod enrolment;
mod messages;
mod recognizer;
mod state_machine;
#[cfg(test)]
mod tests;

pub use audit::{AuditEvent, AuthenticationMethod};
pub use messages::{Action, Activity, Input, KeyInput, Request, SessionState, Status};
pub use recognizer::Recognizer;
pub use state_machine::Agent;
