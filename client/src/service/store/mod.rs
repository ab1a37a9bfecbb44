//! The service's tables. Users are indexed by a keyed hash of their id, and their data is encrypted.

mod commit;
mod records;
mod tables;

pub use commit::CommitOutcome;
pub use records::{UserKey, UserRecords};
pub use tables::{Store, UserQuery, get_timestamp};
