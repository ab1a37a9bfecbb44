//! Federated learning with no I/O: client sampling, aggregation, the server optimizer, and the
//! state machines of the coordinator and of a client. A model is a vector of weights and some
//! opaque frozen bytes.
//!
//! An application implements [`server::ServerApp`] and [`client::ClientApp`]. It may also replace
//! the [`optimizer::ServerOptimizer`] and the [`aggregator::Aggregator`].
//!
//! Of the workspace, this crate may import only `fed-secagg` and `fed-privacy`.

pub mod aggregator;
pub mod client;
mod digest;
mod eligibility;
mod error;
mod messages;
mod names;
pub mod optimizer;
mod run_context;
mod sampling;
pub mod server;
mod settings;

pub use digest::Digest;
pub use eligibility::Eligibility;
pub use error::MalformedMessage;
pub use messages::{ClientMessage, Exchange, ModelRef, ServerMessage, Task};
pub use names::{ClientId, validate_name};
pub use run_context::{RunContext, SeedDomain, hash_fingerprints};
pub use sampling::sample_cohort;
pub use settings::{AppConfig, FederationSettings, PrivacyBudget, StatisticsBounds, Timeouts};
