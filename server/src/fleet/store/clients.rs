//! Each client's last check-in.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use fed_federation::ClientId;
use serde::Serialize;
use sqlx::AssertSqlSafe;

use super::connection::{Store, Timestamp};

/// A client is active for this long after a check-in.
const ACTIVE_PERIOD: Duration = Duration::from_hours(24);

/// The rows of one `INSERT`. Each smaller count is another prepared statement, of which a
/// connection caches 100.
const ROWS_PER_STATEMENT: usize = 32;

#[derive(Clone, Copy, Serialize)]
pub struct CheckIn {
    pub last_check_in: Timestamp,
    /// `None` if the client has no model, or one that is not a version of this fleet.
    pub model_version: Option<i64>,
    /// `None` under a loopback secret.
    pub credentials_expire: Option<Timestamp>,
}

#[derive(Default)]
pub struct ClientCounts {
    pub known_count: u64,
    pub active_count: u64,
    /// The active clients of each version.
    pub by_version: BTreeMap<i64, u64>,
}

impl Store {
    pub async fn save_check_ins(&self, check_ins: &HashMap<ClientId, CheckIn>) -> Result<()> {
        let mut transaction = self.database.begin_write("fleet_clients").await?;
        for rows in Vec::from_iter(check_ins).chunks(ROWS_PER_STATEMENT) {
            let placeholders = (0..rows.len()).map(|index| {
                let [name, time, version, expiry] = [1, 2, 3, 4].map(|column| 4 * index + column);
                format!("(${name}, ${time}, ${version}, ${expiry})")
            });
            let mut query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO fleet_clients VALUES {} ON CONFLICT (name) DO UPDATE SET \
                 checked_in_at = excluded.checked_in_at, model_version = excluded.model_version, \
                 credentials_expire_at = excluded.credentials_expire_at",
                Vec::from_iter(placeholders).join(", ")
            )));
            for (client, check_in) in rows {
                query = query
                    .bind(client.as_str())
                    .bind(check_in.last_check_in.0)
                    .bind(check_in.model_version)
                    .bind(check_in.credentials_expire.map(|time| time.0));
            }
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Sorted by name.
    pub async fn list_clients(&self) -> Result<Vec<(String, CheckIn)>> {
        let query = sqlx::query_as(
            "SELECT name, checked_in_at, model_version, credentials_expire_at FROM fleet_clients",
        );
        let parse_row =
            |(name, time, model_version, expiry): (String, i64, Option<i64>, Option<i64>)| {
                let check_in = CheckIn {
                    last_check_in: Timestamp(time),
                    model_version,
                    credentials_expire: expiry.map(Timestamp),
                };
                (name, check_in)
            };
        let rows = query.fetch_all(self.database.get_pool()).await?;
        let mut clients = Vec::from_iter(rows.into_iter().map(parse_row));
        // The two engines collate differently.
        clients.sort_by(|(first, _), (second, _)| first.cmp(second));
        Ok(clients)
    }

    pub async fn count_clients(&self) -> Result<ClientCounts> {
        let rows: Vec<(Option<i64>, i64, i64)> = sqlx::query_as(
            "SELECT model_version, COUNT(*), COUNT(CASE WHEN checked_in_at >= $1 THEN 1 END) \
             FROM fleet_clients GROUP BY model_version",
        )
        .bind(Timestamp::now().0 - ACTIVE_PERIOD.as_millis() as i64)
        .fetch_all(self.database.get_pool())
        .await?;
        let mut counts = ClientCounts::default();
        for (version, known_count, active_count) in rows {
            counts.known_count += known_count as u64;
            counts.active_count += active_count as u64;
            counts
                .by_version
                .extend(version.map(|version| (version, active_count as u64)));
        }
        Ok(counts)
    }
}
