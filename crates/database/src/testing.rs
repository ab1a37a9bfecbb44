//! Databases for tests, so that the same tests run against both engines.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use sqlx::AssertSqlSafe;

use crate::location::Location;
use crate::{Database, DatabaseUrl, Result};

/// Set by `tests/with-postgres.sh`, which deletes the server's databases when it exits.
const SERVER_VARIABLE: &str = "FED_TEST_POSTGRES";

/// Returns an empty database: a new one on the PostgreSQL server that `FED_TEST_POSTGRES` names, or
/// else a SQLite file in `directory`.
pub async fn create_test_database(directory: &Path) -> Result<DatabaseUrl> {
    static NEXT_INDEX: AtomicU32 = AtomicU32::new(0);
    let index = NEXT_INDEX.fetch_add(1, Ordering::Relaxed);
    let name = format!("test_{}_{index}", std::process::id());
    let Ok(server) = std::env::var(SERVER_VARIABLE) else {
        return Ok(DatabaseUrl::from_file(directory.join(name + ".sqlite")));
    };
    let mut url: DatabaseUrl = server.parse()?;
    let database = Database::connect(&url).await?;
    let statement = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
    statement.execute(database.get_pool()).await?;
    database.close().await;
    if let Location::Postgres(url) = &mut url.0 {
        url.set_path(&name);
    }
    Ok(url)
}
