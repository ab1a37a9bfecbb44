//! Model versions. Their parts are immutable, and stored once under their digests.

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use fed_database::WriteTransaction;
use fed_federation::server::Validation;
use fed_federation::{Digest, ModelRef};
use serde_json::json;
use sqlx::Row;

use super::connection::{FleetRecord, Store, Timestamp, decode_json};

/// Keeps a row far below the limit of either engine, whatever the model's size.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct ModelVersion {
    /// From 1, which is the initial model.
    pub version: i64,
    /// Of the whole model, as profiles record it.
    pub digest: String,
    pub created: Timestamp,
    pub parts: ModelRef,
    /// The run that made it.
    pub run_number: Option<i64>,
    pub validation: Option<Validation>,
    /// A rollback has returned the fleet to an earlier version.
    pub is_withdrawn: bool,
}

pub struct NewVersion {
    pub digest: String,
    pub parts: ModelRef,
    /// The parts that an earlier version may lack.
    pub blobs: Vec<(Digest, Vec<u8>)>,
    pub validation: Option<Validation>,
}

impl Store {
    /// Stores `fleet` with `initial_model` as version 1.
    pub async fn create_fleet(
        &self,
        fleet: &FleetRecord,
        initial_model: &NewVersion,
    ) -> Result<()> {
        let mut transaction = self.begin_write().await?;
        sqlx::query("INSERT INTO fleet_state VALUES ($1, $2, $3, $4, 0, 0, NULL, 0)")
            .bind(&fleet.fleet_id)
            .bind(json!(fleet.fixed_settings).to_string())
            .bind(&fleet.config)
            .bind(json!(fleet.accountant).to_string())
            .execute(&mut *transaction)
            .await?;
        publish_version(&mut transaction, initial_model, None).await?;
        Ok(transaction.commit().await?)
    }

    /// Oldest first.
    pub async fn list_versions(&self) -> Result<Vec<ModelVersion>> {
        let query = sqlx::query("SELECT * FROM fleet_versions ORDER BY version");
        let rows = query.fetch_all(self.database.get_pool()).await?;
        let versions = rows.iter().map(|row| {
            Ok(ModelVersion {
                version: row.try_get("version")?,
                digest: row.try_get("digest")?,
                created: Timestamp(row.try_get("created_at")?),
                parts: decode_json(row, "parts")?,
                run_number: row.try_get("run_number")?,
                validation: decode_json(row, "validation")?,
                is_withdrawn: row.try_get::<i64, _>("is_withdrawn")? != 0,
            })
        });
        versions.collect()
    }

    pub async fn read_part<T: Pod>(&self, digest: Digest) -> Result<Vec<T>> {
        let mut bytes = Vec::with_capacity(digest.count_bytes());
        for index in 0..digest.count_bytes().div_ceil(CHUNK_BYTES) {
            let chunk: Option<Vec<u8>> = sqlx::query_scalar(
                "SELECT content FROM fleet_part_chunks WHERE digest = $1 AND chunk_index = $2",
            )
            .bind(digest.to_hex())
            .bind(index as i64)
            .fetch_optional(self.database.get_pool())
            .await?;
            bytes.extend_from_slice(&chunk.unwrap_or_default());
        }
        digest.read_values(&bytes[..]).with_context(|| {
            let (part, url) = (digest.to_hex(), self.database.get_url());
            format!("the model part {part} in {url} is corrupt; restore the database from a backup")
        })
    }

    /// Makes `version` current, withdraws the later ones, and cancels the run in progress. The next
    /// run is due one interval from now. Returns false if nothing had to change.
    pub async fn roll_back(&self, version: i64) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let (current, latest): (i64, i64) = sqlx::query_as(
            "SELECT current_version, (SELECT MAX(version) FROM fleet_versions) FROM fleet_state",
        )
        .fetch_one(&mut *transaction)
        .await?;
        ensure!(
            (1..=latest).contains(&version),
            "the fleet has no version {version}; its versions are 1 to {latest}, which `fed-server models` lists"
        );
        if version == current {
            return Ok(false);
        }
        sqlx::query(
            "UPDATE fleet_versions SET is_withdrawn = CASE WHEN version = $1 THEN 0 ELSE 1 END \
             WHERE version >= $1",
        )
        .bind(version)
        .execute(&mut *transaction)
        .await?;
        sqlx::query(
            "UPDATE fleet_state SET current_version = $1, revision = revision + 1, \
             scheduled_from = $2, is_retry = 0",
        )
        .bind(version)
        .bind(Timestamp::now().0)
        .execute(&mut *transaction)
        .await?;
        let cancel =
            sqlx::query("UPDATE fleet_runs SET outcome = 'cancelled' WHERE outcome IS NULL");
        cancel.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }
}

/// Stores `model` under the next number, and makes it current. Returns that number.
pub(super) async fn publish_version(
    transaction: &mut WriteTransaction,
    model: &NewVersion,
    run_number: Option<i64>,
) -> Result<i64> {
    for (digest, bytes) in &model.blobs {
        for (index, chunk) in (0i64..).zip(bytes.chunks(CHUNK_BYTES)) {
            sqlx::query("INSERT INTO fleet_part_chunks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(digest.to_hex())
                .bind(index)
                .bind(chunk)
                .execute(&mut **transaction)
                .await?;
        }
    }
    let version: i64 =
        sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) + 1 FROM fleet_versions")
            .fetch_one(&mut **transaction)
            .await?;
    sqlx::query("INSERT INTO fleet_versions VALUES ($1, $2, $3, $4, $5, $6, 0)")
        .bind(version)
        .bind(&model.digest)
        .bind(Timestamp::now().0)
        .bind(json!(model.parts).to_string())
        .bind(run_number)
        .bind(json!(model.validation).to_string())
        .execute(&mut **transaction)
        .await?;
    sqlx::query("UPDATE fleet_state SET current_version = $1, revision = revision + 1")
        .bind(version)
        .execute(&mut **transaction)
        .await?;
    Ok(version)
}
