//! Connection pools and write transactions.

use std::path::Path;
use std::time::Duration;

use fed_storage::AtomicWriter;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{Any, AnyPool, ConnectOptions, Connection};

use crate::{DatabaseUrl, Result};

/// Run queries on `&mut *transaction`, then call `commit`. Dropping it rolls it back.
pub type WriteTransaction = sqlx::Transaction<'static, Any>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: u32 = 8;
/// `synchronous` makes each commit durable, and `secure_delete` overwrites deleted rows.
const SQLITE_PRAGMAS: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";

/// Clones share their connections.
#[derive(Clone)]
pub struct Database {
    url: DatabaseUrl,
    pool: AnyPool,
    /// For SQLite, one connection: writers then queue in order, instead of polling the file lock.
    write_pool: AnyPool,
}

impl Database {
    /// Connects to `url`. A missing SQLite file is created with mode 0600.
    pub async fn connect(url: &DatabaseUrl) -> Result<Self> {
        sqlx::any::install_default_drivers();
        if let Some(path) = url.get_file() {
            create_private_file(path).map_err(|error| url.describe_open_error(error))?;
        }
        match tokio::time::timeout(CONNECT_TIMEOUT, Self::open_pools(url)).await {
            Ok(result) => result.map_err(|error| url.describe_open_error(error)),
            Err(_) => Err(url.describe_open_error(format!("no reply within {CONNECT_TIMEOUT:?}"))),
        }
    }

    async fn open_pools(url: &DatabaseUrl) -> sqlx::Result<Self> {
        let options: AnyConnectOptions = url.expose_secret().parse()?;
        let options = options.disable_statement_logging();
        // A pool retries a refused connection until its timeout, and then hides the cause.
        let mut connection = options.connect().await?;
        let pool_options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS);
        let (pool, write_pool) = if url.get_file().is_some() {
            enable_write_ahead_log(&mut connection).await?;
            let open_pool = |pool_options: AnyPoolOptions| {
                pool_options
                    .test_before_acquire(false)
                    .after_connect(|connection, _| {
                        Box::pin(async {
                            let statements = sqlx::raw_sql(SQLITE_PRAGMAS);
                            statements.execute(connection).await.map(drop)
                        })
                    })
                    .connect_lazy_with(options.clone())
            };
            let write_pool = open_pool(AnyPoolOptions::new().max_connections(1));
            (open_pool(pool_options), write_pool)
        } else {
            let pool = pool_options.connect_lazy_with(options);
            (pool.clone(), pool)
        };
        connection.close().await?;
        Ok(Self {
            url: url.clone(),
            pool,
            write_pool,
        })
    }

    pub fn get_url(&self) -> &DatabaseUrl {
        &self.url
    }

    /// The executor for reads. Each statement sees every earlier commit.
    pub fn get_pool(&self) -> &AnyPool {
        &self.pool
    }

    /// Begins a transaction that excludes every other one with the same `lock_key`, in any process,
    /// so that a read followed by a write loses no update. SQLite excludes all other writers.
    ///
    /// Do not use the `Database` again until the transaction ends: that can exhaust the pool.
    pub async fn begin_write(&self, lock_key: &str) -> Result<WriteTransaction> {
        if self.url.get_file().is_some() {
            return Ok(self.write_pool.begin_with("BEGIN IMMEDIATE").await?);
        }
        let mut transaction = self.write_pool.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))")
            .bind(lock_key)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction)
    }

    /// Waits for open transactions, and closes every connection.
    pub async fn close(&self) {
        self.pool.close().await;
        self.write_pool.close().await;
    }
}

/// SQLite gives its `-wal` and `-shm` files the mode of this one.
fn create_private_file(path: &Path) -> std::io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    fed_storage::create_private_directory(fed_storage::get_parent_directory(path))?;
    let writer = AtomicWriter::new().with_private_mode(true);
    match writer.with_replace(false).write(path, &[]) {
        // Another process may have won the race.
        Err(error) if !path.exists() => Err(error),
        _ => Ok(()),
    }
}

/// Changing the journal mode ignores `busy_timeout`, so this retries until `CONNECT_TIMEOUT`.
async fn enable_write_ahead_log(connection: &mut sqlx::AnyConnection) -> sqlx::Result<()> {
    const SQLITE_BUSY: &str = "5";
    loop {
        let statement = sqlx::raw_sql("PRAGMA journal_mode = WAL");
        match statement.execute(&mut *connection).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(SQLITE_BUSY) => {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            result => return result.map(drop),
        }
    }
}
