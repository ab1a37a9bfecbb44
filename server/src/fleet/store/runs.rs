//! The runs of a fleet. At most one is open, and only that one may spend budget or publish.

use anyhow::{Result, bail};
use fed_database::WriteTransaction;
use fed_privacy::Accountant;
use serde_json::json;

use super::connection::{Store, Timestamp};
use super::versions::{NewVersion, publish_version};

/// Identifies one start of a run. A run whose checkpoint is lost restarts under a new `run_id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunKey {
    pub number: i64,
    pub run_id: String,
}

pub enum RunOutcome {
    Published(Box<NewVersion>),
    /// The model did not change, or validation rejected it.
    Unchanged,
    Failed,
}

#[derive(Clone, Copy)]
pub struct RunCounts {
    pub last_number: i64,
    pub finished_count: i64,
    pub failed_count: i64,
    /// The runs that have ended and have spent privacy budget.
    pub charged_count: i64,
}

const SELECT_OPEN_RUN: &str = "SELECT number, run_id FROM fleet_runs WHERE outcome IS NULL";

async fn select_open_run(executor: impl sqlx::AnyExecutor<'_>) -> Result<Option<RunKey>> {
    let row = sqlx::query_as(SELECT_OPEN_RUN)
        .fetch_optional(executor)
        .await?;
    Ok(row.map(|(number, run_id)| RunKey { number, run_id }))
}

impl Store {
    pub async fn find_open_run(&self) -> Result<Option<RunKey>> {
        select_open_run(self.database.get_pool()).await
    }

    pub async fn count_runs(&self) -> Result<RunCounts> {
        let (last_number, finished_count, failed_count, charged_count) = sqlx::query_as(
            "SELECT COALESCE(MAX(number), 0), \
             COUNT(CASE WHEN outcome IN ('published', 'unchanged') THEN 1 END), \
             COUNT(CASE WHEN outcome = 'failed' THEN 1 END), \
             COUNT(CASE WHEN outcome IS NOT NULL AND has_spent_budget = 1 THEN 1 END) \
             FROM fleet_runs",
        )
        .fetch_one(self.database.get_pool())
        .await?;
        Ok(RunCounts {
            last_number,
            finished_count,
            failed_count,
            charged_count,
        })
    }

    /// Opens `run`, or restarts it. Returns false if the fleet is no longer at `revision`.
    pub async fn start_run(&self, run: &RunKey, revision: i64) -> Result<bool> {
        let (mut transaction, now) = (self.begin_write().await?, Timestamp::now().0);
        let schedule = sqlx::query(
            "UPDATE fleet_state SET scheduled_from = $1, is_retry = 0 WHERE revision = $2",
        );
        let updated = schedule
            .bind(now)
            .bind(revision)
            .execute(&mut *transaction)
            .await?;
        if updated.rows_affected() == 0 {
            return Ok(false);
        }
        sqlx::query(
            "INSERT INTO fleet_runs VALUES ($1, $2, (SELECT current_version FROM fleet_state), $3, 0, NULL) \
             ON CONFLICT (number) DO UPDATE SET run_id = excluded.run_id",
        )
        .bind(run.number)
        .bind(&run.run_id)
        .bind(now)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// `None` if `run` is not the open one.
    async fn begin_run_write(&self, run: &RunKey) -> Result<Option<WriteTransaction>> {
        let mut transaction = self.begin_write().await?;
        let is_open = select_open_run(&mut *transaction).await?.as_ref() == Some(run);
        Ok(is_open.then_some(transaction))
    }

    /// Fails if `run` has been cancelled, which must then unmask nothing more.
    pub async fn save_accountant(&self, run: &RunKey, accountant: &Accountant) -> Result<()> {
        let Some(mut transaction) = self.begin_run_write(run).await? else {
            bail!("run {} has been cancelled", run.number);
        };
        sqlx::query("UPDATE fleet_state SET accountant = $1")
            .bind(json!(accountant).to_string())
            .execute(&mut *transaction)
            .await?;
        sqlx::query("UPDATE fleet_runs SET has_spent_budget = 1 WHERE number = $1")
            .bind(run.number)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the current version afterwards, or `None` if `run` had already ended.
    pub async fn end_run(&self, run: &RunKey, outcome: &RunOutcome) -> Result<Option<i64>> {
        let Some(mut transaction) = self.begin_run_write(run).await? else {
            return Ok(None);
        };
        let name = match outcome {
            RunOutcome::Published(model) => {
                publish_version(&mut transaction, model, Some(run.number)).await?;
                "published"
            }
            RunOutcome::Unchanged => "unchanged",
            RunOutcome::Failed => {
                sqlx::query("UPDATE fleet_state SET scheduled_from = $1, is_retry = 1")
                    .bind(Timestamp::now().0)
                    .execute(&mut *transaction)
                    .await?;
                "failed"
            }
        };
        sqlx::query("UPDATE fleet_runs SET outcome = $1 WHERE number = $2")
            .bind(name)
            .bind(run.number)
            .execute(&mut *transaction)
            .await?;
        let query = sqlx::query_scalar("SELECT current_version FROM fleet_state");
        let version = query.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some(version))
    }
}
