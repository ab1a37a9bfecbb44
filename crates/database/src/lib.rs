//! SQLite and PostgreSQL through one code path. Imports `fed-shell` and `fed-storage`.
//!
//! Callers write `sqlx` queries in the SQL that both engines accept: parameters are `$1`, `$2`, ...,
//! and columns are `BIGINT`, `DOUBLE PRECISION`, `TEXT` or `BYTEA`. The `Any` driver cannot decode
//! SQLite's `BOOLEAN`, or the `NUMERIC` that PostgreSQL's `SUM` returns without a `CAST`.

mod database;
mod error;
mod lease;
mod location;
mod migration;
pub mod testing;

pub use database::{Database, WriteTransaction};
pub use error::{Error, Result};
pub use lease::Lease;
pub use location::DatabaseUrl;
pub use migration::Schema;
