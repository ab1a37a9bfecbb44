//! Exclusive roles among the processes that share a database.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use sqlx::{AnyConnection, Connection};

use crate::{Database, Result};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// With these, PostgreSQL releases the lease of an unreachable host after a minute. The holder has
/// noticed by then, within two heartbeat intervals.
const KEEPALIVE_SETTINGS: &str =
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";

/// Held until it is dropped or its process ends, so a restart after `kill -9` need not wait.
pub struct Lease(Holder);

enum Holder {
    FileLock { _file: File },
    Session(AnyConnection),
}

impl Database {
    /// Acquires the lease `name`, or returns `None` if it is held. `name` must be valid in a file name.
    pub async fn try_acquire_lease(&self, name: &str) -> Result<Option<Lease>> {
        if let Some(path) = self.get_url().get_file() {
            let file = try_lock_file(path, name);
            let file = file.map_err(|error| self.get_url().describe_open_error(error))?;
            return Ok(file.map(|_file| Lease(Holder::FileLock { _file })));
        }
        let mut connection = self.get_pool().acquire().await?.detach();
        let settings = sqlx::raw_sql(KEEPALIVE_SETTINGS);
        settings.execute(&mut connection).await?;
        // The seed 1 separates these keys from those of `begin_write`.
        let is_acquired: bool =
            sqlx::query_scalar("SELECT pg_try_advisory_lock(hashtextextended($1, 1))")
                .bind(name)
                .fetch_one(&mut connection)
                .await?;
        Ok(is_acquired.then_some(Lease(Holder::Session(connection))))
    }
}

impl Lease {
    /// Returns when another process may have acquired the lease. The holder must then stop writing.
    pub async fn wait_until_lost(&mut self) {
        let Holder::Session(connection) = &mut self.0 else {
            return std::future::pending().await;
        };
        while let Ok(Ok(())) = tokio::time::timeout(HEARTBEAT_INTERVAL, connection.ping()).await {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}

fn try_lock_file(database_path: &Path, name: &str) -> std::io::Result<Option<File>> {
    let mut path = database_path.canonicalize()?.into_os_string();
    path.push(format!(".{name}.lock"));
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
