//! The endpoints of `--status-listen`. They are read-only, and expose only per-cohort aggregates.

mod http;
mod listener;
mod page;
mod prometheus;
mod snapshot;

pub use http::serve_status;
pub(crate) use page::format_rates;
pub use snapshot::{FleetStatus, PrivacySpent, RoundStatus, Status, VersionStatus};
