//! `fed-client serve`: `fed-access` over HTTP, with encrypted profiles in a database.
//!
//! `api` and `middleware` turn a request into a call of `enrolment`, `verification` or `stream`.
//! `engine` runs that call on one user's stored state, and commits the result before it is revealed.

mod api;
mod attempts;
mod command;
mod engine;
mod enrolment;
mod event_schema;
mod extract;
mod federation;
mod inspection;
mod limits;
mod listener;
mod metrics;
mod middleware;
mod migration;
mod models;
mod problem;
mod refresh;
mod secrets;
mod store;
mod stream;
mod user;
mod verification;

pub use api::create_router;
pub use command::ServeArgs;
pub use engine::{Service, ServiceSettings};
pub use listener::Listener;
pub use store::{CommitOutcome, Store, UserQuery, UserRecords};
