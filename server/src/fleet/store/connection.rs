//! The schema, and the one row that describes the fleet.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use fed_database::{Database, DatabaseUrl, Schema, WriteTransaction};
use fed_privacy::Accountant;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;
use sqlx::Row;
use sqlx::any::AnyRow;

/// Times are Unix times in milliseconds, and flags are 0 or 1.
const SCHEMA: Schema = Schema {
    component: "fleet",
    migrations: &["
        CREATE TABLE fleet_state (
            fleet_id TEXT PRIMARY KEY,
            fixed_settings TEXT NOT NULL,
            config TEXT NOT NULL,
            accountant TEXT,
            current_version BIGINT NOT NULL,
            revision BIGINT NOT NULL,
            scheduled_from BIGINT,
            is_retry BIGINT NOT NULL
        );
        CREATE TABLE fleet_versions (
            version BIGINT PRIMARY KEY,
            digest TEXT NOT NULL,
            created_at BIGINT NOT NULL,
            parts TEXT NOT NULL,
            run_number BIGINT,
            validation TEXT,
            is_withdrawn BIGINT NOT NULL
        );
        CREATE TABLE fleet_part_chunks (
            digest TEXT NOT NULL,
            chunk_index BIGINT NOT NULL,
            content BYTEA NOT NULL,
            PRIMARY KEY (digest, chunk_index)
        );
        CREATE TABLE fleet_runs (
            number BIGINT PRIMARY KEY,
            run_id TEXT NOT NULL,
            base_version BIGINT NOT NULL,
            started_at BIGINT NOT NULL,
            has_spent_budget BIGINT NOT NULL,
            outcome TEXT
        );
        CREATE TABLE fleet_clients (
            name TEXT PRIMARY KEY,
            checked_in_at BIGINT NOT NULL,
            model_version BIGINT,
            credentials_expire_at BIGINT
        );
    "],
};

/// A Unix time in milliseconds. It is displayed and serialized in RFC 3339, in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        Self(jiff::Timestamp::now().as_millisecond())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_second(self.0 / 1000).unwrap_or(jiff::Timestamp::MAX);
        time.fmt(formatter)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub struct FleetRecord {
    /// Random.
    pub fleet_id: String,
    /// The settings that no restart may change, by dotted key.
    pub fixed_settings: BTreeMap<String, Value>,
    /// The run config of the last start, in TOML.
    pub config: String,
    /// Spans all runs.
    pub accountant: Option<Accountant>,
    pub current_version: i64,
    /// Incremented by each publication and rollback.
    pub revision: i64,
    /// The time that the interval is counted from. `None` before the first run.
    pub scheduled_from: Option<Timestamp>,
    /// The last run had no result, so the next is due sooner.
    pub is_retry: bool,
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Store {
    pub database: Database,
}

impl Store {
    pub async fn open(url: &DatabaseUrl) -> Result<Self> {
        let database = Database::connect(url).await?;
        database.migrate(&SCHEMA).await?;
        Ok(Self { database })
    }

    /// Excludes every other change to the fleet's state, versions and runs.
    pub(super) async fn begin_write(&self) -> Result<WriteTransaction> {
        Ok(self.database.begin_write("fleet").await?)
    }

    /// `None` if the database has no fleet yet.
    pub async fn find_fleet(&self) -> Result<Option<FleetRecord>> {
        let query = sqlx::query("SELECT * FROM fleet_state");
        let Some(row) = query.fetch_optional(self.database.get_pool()).await? else {
            return Ok(None);
        };
        Ok(Some(FleetRecord {
            fleet_id: row.try_get("fleet_id")?,
            fixed_settings: decode_json(&row, "fixed_settings")?,
            config: row.try_get("config")?,
            accountant: decode_json(&row, "accountant")?,
            current_version: row.try_get("current_version")?,
            revision: row.try_get("revision")?,
            scheduled_from: row
                .try_get::<Option<i64>, _>("scheduled_from")?
                .map(Timestamp),
            is_retry: row.try_get::<i64, _>("is_retry")? != 0,
        }))
    }

    pub async fn read_fleet(&self) -> Result<FleetRecord> {
        let fleet = self.find_fleet().await?;
        fleet.with_context(|| format!("the database {} contains no fleet", self.database.get_url()))
    }

    pub async fn save_config(&self, config: &str) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        let update = sqlx::query("UPDATE fleet_state SET config = $1").bind(config);
        update.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}

/// SQL's NULL is decoded as JSON's.
pub(super) fn decode_json<T: DeserializeOwned>(row: &AnyRow, column: &str) -> Result<T> {
    let text: Option<String> = row.try_get(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null")).with_context(|| {
        format!("the database's column {column} is corrupt; restore it from a backup")
    })
}
