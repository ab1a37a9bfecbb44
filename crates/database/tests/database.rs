//! These tests run on SQLite, and on PostgreSQL under `tests/with-postgres.sh`.

use std::time::Duration;

use fed_database::testing::create_test_database;
use fed_database::{Database, DatabaseUrl, Error, Schema};
use tempfile::TempDir;

const CREATE_TABLE: &str = "CREATE TABLE items (name TEXT PRIMARY KEY, total BIGINT NOT NULL); \
    INSERT INTO items VALUES ('a', 0)";
const ADD_COLUMNS: &str = "ALTER TABLE items ADD COLUMN content BYTEA; \
    ALTER TABLE items ADD COLUMN score DOUBLE PRECISION";

fn build_schema(migrations: &'static [&'static str]) -> Schema {
    Schema {
        component: "items",
        migrations,
    }
}

async fn open_database() -> (TempDir, Database) {
    let directory = tempfile::tempdir().unwrap();
    let url = create_test_database(directory.path()).await.unwrap();
    let database = Database::connect(&url).await.unwrap();
    let schema = build_schema(&[CREATE_TABLE]);
    database.migrate(&schema).await.unwrap();
    (directory, database)
}

#[tokio::test]
async fn migrations_are_atomic_keep_rows_and_refuse_a_newer_schema() {
    let (_directory, database) = open_database().await;
    let invalid = build_schema(&[CREATE_TABLE, ADD_COLUMNS, "NOT SQL"]);
    assert!(database.migrate(&invalid).await.is_err());
    for _ in 0..2 {
        let schema = build_schema(&[CREATE_TABLE, ADD_COLUMNS]);
        database.migrate(&schema).await.unwrap();
    }

    let expected = (1_i64 << 40, Some(b"12".to_vec()), Some(0.1_f64));
    let mut transaction = database.begin_write("a").await.unwrap();
    sqlx::query("UPDATE items SET total = $1, content = $2, score = $3")
        .bind(expected.0)
        .bind(expected.1.clone())
        .bind(expected.2)
        .execute(&mut *transaction)
        .await
        .unwrap();
    transaction.commit().await.unwrap();
    let query = sqlx::query_as("SELECT total, content, score FROM items");
    assert_eq!(
        expected,
        query.fetch_one(database.get_pool()).await.unwrap()
    );

    let error = database.migrate(&build_schema(&[CREATE_TABLE])).await;
    assert!(matches!(error, Err(Error::NewerSchema { found: 2, .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transactions_of_separate_pools_lose_no_update() {
    let (_directory, database) = open_database().await;
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let url = database.get_url().clone();
        tasks.spawn(async move {
            let database = Database::connect(&url).await.unwrap();
            let schema = build_schema(&[CREATE_TABLE]);
            database.migrate(&schema).await.unwrap();
            for _ in 0..10 {
                let mut transaction = database.begin_write("a").await.unwrap();
                let query = sqlx::query_scalar("SELECT total FROM items");
                let total: i64 = query.fetch_one(&mut *transaction).await.unwrap();
                let update = sqlx::query("UPDATE items SET total = $1").bind(total + 1);
                update.execute(&mut *transaction).await.unwrap();
                transaction.commit().await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    let query = sqlx::query_scalar("SELECT total FROM items");
    let total: i64 = query.fetch_one(database.get_pool()).await.unwrap();
    assert_eq!(total, 40);
}

#[tokio::test]
async fn a_lease_has_one_holder_until_it_is_dropped() {
    let (_directory, database) = open_database().await;
    let other = Database::connect(database.get_url()).await.unwrap();
    let lease = database.try_acquire_lease("first").await.unwrap().unwrap();
    assert!(other.try_acquire_lease("first").await.unwrap().is_none());
    assert!(other.try_acquire_lease("second").await.unwrap().is_some());
    drop(lease);
    // PostgreSQL notices the closed connection asynchronously.
    let acquire = async { while other.try_acquire_lease("first").await.unwrap().is_none() {} };
    let timeout = Duration::from_secs(60);
    tokio::time::timeout(timeout, acquire).await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn sqlite_files_are_private_and_may_have_any_name() {
    use std::os::unix::fs::MetadataExt;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/a b?%20#é.sqlite");
    let database = Database::connect(&DatabaseUrl::from_file(&path)).await;
    let database = database.unwrap();
    let schema = build_schema(&[CREATE_TABLE]);
    database.migrate(&schema).await.unwrap();
    let entries = std::fs::read_dir(path.parent().unwrap()).unwrap();
    let modes = entries.map(|entry| entry.unwrap().metadata().unwrap().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o600; 3]);
    assert!(path.metadata().unwrap().len() > 0);
}

#[tokio::test]
async fn errors_omit_passwords() {
    let directory = tempfile::tempdir().unwrap();
    let socket_directory = directory.path().display();
    for text in [
        format!("postgres://user:hunter2@localhost/name?host={socket_directory}"),
        format!("postgres://localhost/name?password=hunter2&host={socket_directory}"),
        "postgres://user:1/hunter2@localhost/name".into(),
        "postgres://user:hunter2@localhost:port/name".into(),
        "mysql://user:hunter2@localhost/name".into(),
        "host=localhost password=hunter2".into(),
    ] {
        let error = match text.parse::<DatabaseUrl>() {
            Ok(url) => Database::connect(&url).await.err().unwrap(),
            Err(error) => error,
        };
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}
