//! The fleet's durable state, in SQLite or PostgreSQL.

mod clients;
mod connection;
mod runs;
mod versions;

pub use clients::{CheckIn, ClientCounts};
pub use connection::{FleetRecord, Store, Timestamp};
pub use runs::{RunCounts, RunKey, RunOutcome};
pub use versions::{ModelVersion, NewVersion};
