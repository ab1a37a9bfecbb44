//! Commits users' records with a compare-and-swap, so that no transaction waits for a score.

use anyhow::{Context, Result};
use fed_database::Database;
use sqlx::AnyConnection;
use tokio::sync::{mpsc, oneshot};

use super::records::UserRecords;

const MAX_BATCH_SIZE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    Committed,
    /// Another writer changed the user after it was read. Nothing was written.
    Conflict,
    TooManyUsers,
}

struct QueuedCommit {
    records: UserRecords,
    reply: oneshot::Sender<Result<CommitOutcome, String>>,
}

#[derive(Clone)]
pub(super) struct Committer {
    database: Database,
    max_user_count: i64,
    /// SQLite has one writer, so concurrent commits share a transaction and its fsync. PostgreSQL
    /// groups them itself.
    queue: Option<mpsc::Sender<QueuedCommit>>,
}

impl Committer {
    pub fn start(database: Database, max_user_count: i64) -> Self {
        let mut committer = Self {
            database,
            max_user_count,
            queue: None,
        };
        if committer.database.get_url().get_file().is_some() {
            let (sender, receiver) = mpsc::channel(MAX_BATCH_SIZE);
            tokio::spawn(committer.clone().drain_queue(receiver));
            committer.queue = Some(sender);
        }
        committer
    }

    /// Returns once the changes are durable.
    pub async fn commit_records(&self, records: UserRecords) -> Result<CommitOutcome> {
        let Some(queue) = &self.queue else {
            let lock_key = records.user_key.get_lock_key();
            return Ok(self.commit_batch(&lock_key, vec![records]).await?[0]);
        };
        let (reply, outcome) = oneshot::channel();
        // A failed send drops `reply`, which the next line reports.
        queue.send(QueuedCommit { records, reply }).await.ok();
        let outcome = outcome.await.context("the database writer has stopped")?;
        outcome.map_err(|message| sqlx::Error::Io(std::io::Error::other(message)).into())
    }

    async fn drain_queue(self, mut receiver: mpsc::Receiver<QueuedCommit>) {
        let mut queued = Vec::new();
        while receiver.recv_many(&mut queued, MAX_BATCH_SIZE).await > 0 {
            let commits = queued
                .drain(..)
                .map(|commit| (commit.records, commit.reply));
            let (batch, replies): (Vec<_>, Vec<_>) = commits.unzip();
            let outcomes = self.commit_batch("service", batch).await;
            for (index, reply) in replies.into_iter().enumerate() {
                let outcome = outcomes.as_ref().map(|outcomes| outcomes[index]);
                reply.send(outcome.map_err(ToString::to_string)).ok();
            }
        }
    }

    async fn commit_batch(
        &self,
        lock_key: &str,
        batch: Vec<UserRecords>,
    ) -> Result<Vec<CommitOutcome>> {
        let mut transaction = self.database.begin_write(lock_key).await?;
        let mut outcomes = Vec::new();
        for records in batch {
            outcomes.push(self.write_user(&mut transaction, records).await?);
        }
        transaction.commit().await?;
        Ok(outcomes)
    }

    async fn write_user(
        &self,
        connection: &mut AnyConnection,
        mut records: UserRecords,
    ) -> Result<CommitOutcome> {
        let state = records.changes.remove(UserRecords::STATE).flatten();
        let state = state.context("a commit has no state record")?;
        let user_key = &records.user_key.0;
        let statement = match records.revision {
            Some(_) => {
                "UPDATE service_users SET revision = $2, model_digest = $3, state = $4 \
                 WHERE user_key = $1 AND revision = $5"
            }
            None => "INSERT INTO service_users VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        };
        let mut query = sqlx::query(statement)
            .bind(user_key)
            // Random, so that a user who is deleted and enrolled again repeats no revision.
            .bind(rand::random::<i64>())
            .bind(&records.model_digest)
            .bind(state.content);
        if let Some(revision) = records.revision {
            query = query.bind(revision);
        }
        if query.execute(&mut *connection).await?.rows_affected() == 0 {
            return Ok(CommitOutcome::Conflict);
        }
        if records.revision.is_none() && !self.increment_user_count(connection).await? {
            let query = sqlx::query("DELETE FROM service_users WHERE user_key = $1");
            query.bind(user_key).execute(connection).await?;
            return Ok(CommitOutcome::TooManyUsers);
        }
        for (name, record) in records.changes {
            let statement = match record {
                Some(_) => {
                    "INSERT INTO service_records VALUES ($1, $2, $3, $4) ON CONFLICT (user_key, name) \
                     DO UPDATE SET expires_at = excluded.expires_at, content = excluded.content"
                }
                None => "DELETE FROM service_records WHERE user_key = $1 AND name = $2",
            };
            let mut query = sqlx::query(statement).bind(user_key).bind(name);
            if let Some(record) = record {
                query = query.bind(record.expires_at).bind(record.content);
            }
            query.execute(&mut *connection).await?;
        }
        if let Some(digest) = records.new_sample_digest {
            sqlx::query("INSERT INTO service_samples VALUES ($1, $2) ON CONFLICT DO NOTHING")
                .bind(user_key)
                .bind(digest)
                .execute(connection)
                .await?;
        }
        Ok(CommitOutcome::Committed)
    }

    /// Returns false at the limit.
    async fn increment_user_count(&self, connection: &mut AnyConnection) -> Result<bool> {
        let statement =
            "UPDATE service_totals SET user_count = user_count + 1 WHERE user_count < $1";
        let query = sqlx::query(statement).bind(self.max_user_count);
        Ok(query.execute(connection).await?.rows_affected() > 0)
    }
}
