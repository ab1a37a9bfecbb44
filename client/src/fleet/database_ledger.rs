//! A ledger that the replicas of a service share.

use std::io;

use fed_database::{Database, Schema};
use tokio::runtime::Handle;

use crate::ledger::Ledger;

const SCHEMA: Schema = Schema {
    component: "ledger",
    migrations: &["CREATE TABLE ledger_records (name TEXT PRIMARY KEY, content BYTEA NOT NULL)"],
};

/// One row of `ledger_records` for each record.
pub struct DatabaseLedger {
    database: Database,
    runtime: Handle,
}

impl DatabaseLedger {
    /// The current runtime must outlive the ledger.
    pub async fn open(database: Database) -> fed_database::Result<Self> {
        database.migrate(&SCHEMA).await?;
        let runtime = Handle::current();
        Ok(Self { database, runtime })
    }
}

async fn select_record(
    executor: impl sqlx::AnyExecutor<'_>,
    key: &str,
) -> sqlx::Result<Option<Vec<u8>>> {
    let query = sqlx::query_scalar("SELECT content FROM ledger_records WHERE name = $1");
    query.bind(key).fetch_optional(executor).await
}

impl Ledger for DatabaseLedger {
    fn read_record(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let record = select_record(self.database.get_pool(), key);
        self.runtime.block_on(record).map_err(io::Error::other)
    }

    fn swap_record(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> io::Result<bool> {
        let swap = async {
            let mut transaction = self.database.begin_write(&format!("ledger/{key}")).await?;
            if select_record(&mut *transaction, key).await?.as_deref() != expected {
                return Ok(false);
            }
            sqlx::query(
                "INSERT INTO ledger_records (name, content) VALUES ($1, $2) \
                 ON CONFLICT (name) DO UPDATE SET content = excluded.content",
            )
            .bind(key)
            .bind(content)
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await?;
            fed_database::Result::<_>::Ok(true)
        };
        self.runtime.block_on(swap).map_err(io::Error::other)
    }

    fn describe_record(&self, key: &str) -> String {
        format!("the ledger record {key} in {}", self.database.get_url())
    }
}

#[cfg(test)]
mod tests {
    use fed_database::testing::create_test_database;

    use super::*;

    #[test]
    fn a_record_is_replaced_only_if_it_is_as_expected() {
        let (directory, runtime) = (
            tempfile::tempdir().unwrap(),
            tokio::runtime::Runtime::new().unwrap(),
        );
        let ledger = runtime.block_on(async {
            let url = create_test_database(directory.path()).await?;
            DatabaseLedger::open(Database::connect(&url).await?).await
        });
        let ledger = ledger.unwrap();
        assert_eq!(ledger.read_record("a").unwrap(), None);
        assert!(ledger.swap_record("a", None, b"one").unwrap());
        assert!(!ledger.swap_record("a", None, b"two").unwrap());
        assert!(!ledger.swap_record("a", Some(b"other"), b"two").unwrap());
        assert!(ledger.swap_record("a", Some(b"one"), b"two").unwrap());
        assert_eq!(ledger.read_record("a").unwrap().unwrap(), b"two");
    }
}
