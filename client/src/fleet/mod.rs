//! Membership of a fleet: a client of `fed-server serve`.
//!
//! A [`FleetMember`] checks in at the pace that the coordinator sets, and holds a connection only
//! during a task. A [`MemberHost`] supplies its samples, and receives each published model.

mod check_in;
mod cooldown;
mod database_ledger;
mod host;
mod member;
mod model_offer;
mod model_sync;
mod participation;
mod settings;

pub use crate::contribution_limits::{DEFAULT_MAX_ROUNDS, MAX_STATISTICS_UPLOADS};
pub use crate::ledger::{FileLedger, Ledger};
pub use database_ledger::DatabaseLedger;
pub use host::{MemberHost, PublishedModel};
pub use member::FleetMember;
pub use settings::{Identity, MemberSettings};
