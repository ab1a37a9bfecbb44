//! The schema, and every query but a user's commit.

use std::collections::{BTreeMap, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fed_database::{Database, Schema};
use fed_storage::StorageKey;

use super::commit::{CommitOutcome, Committer};
use super::records::{UserKey, UserRecords};

const SCHEMA: Schema = Schema {
    component: "service",
    migrations: &["
        CREATE TABLE service_settings (name TEXT PRIMARY KEY, content BYTEA NOT NULL);
        CREATE TABLE service_totals (user_count BIGINT NOT NULL);
        INSERT INTO service_totals VALUES (0);
        CREATE TABLE service_users (
            user_key BYTEA PRIMARY KEY, revision BIGINT NOT NULL, model_digest TEXT NOT NULL,
            state BYTEA NOT NULL);
        CREATE TABLE service_records (
            user_key BYTEA NOT NULL, name TEXT NOT NULL, expires_at BIGINT NOT NULL,
            content BYTEA NOT NULL, PRIMARY KEY (user_key, name));
        CREATE INDEX service_records_by_expiry ON service_records (expires_at);
        CREATE TABLE service_samples (
            user_key BYTEA NOT NULL, digest BIGINT NOT NULL, PRIMARY KEY (user_key, digest));
        CREATE TABLE service_models (
            digest TEXT NOT NULL, file_name TEXT NOT NULL, content BYTEA NOT NULL,
            PRIMARY KEY (digest, file_name))"],
};

/// One statement, so that all rows are of one revision. The first column is the row's kind.
const SELECT_USER: &str = "
    SELECT 'user', model_digest, revision, state FROM service_users WHERE user_key = $1
    UNION ALL SELECT 'sample', '', digest, user_key FROM service_samples
        WHERE user_key = $1 AND digest = $2
    UNION ALL SELECT 'record', name, expires_at, content FROM service_records
        WHERE user_key = $1 AND name IN ($3, $4, $5, $6)";
const MAX_QUERY_NAME_COUNT: usize = 4;

/// An empty setting, which opens only with the database's storage key.
const KEY_CHECK: &str = "key-check";
const PAGE_SIZE: i64 = 256;

/// What to read with a user's state.
#[derive(Default)]
pub struct UserQuery {
    pub record_names: Vec<String>,
    pub sample_digest: Option<i64>,
}

impl UserQuery {
    pub fn from_names(record_names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            record_names: record_names.into_iter().map(Into::into).collect(),
            sample_digest: None,
        }
    }
}

#[derive(Clone)]
pub struct Store {
    database: Database,
    storage_key: StorageKey,
    committer: Committer,
}

/// Unix seconds.
pub fn get_timestamp() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.unwrap_or_default().as_secs()
}

impl Store {
    /// Creates or upgrades the tables. `get_key` is told whether the database is already encrypted
    /// with a key, and any other key is an error.
    pub async fn open(
        database: Database,
        max_user_count: u32,
        get_key: impl FnOnce(bool) -> Result<StorageKey>,
    ) -> Result<Self> {
        database.migrate(&SCHEMA).await?;
        let has_key = select_setting(&database, KEY_CHECK).await?.is_some();
        let store = Self {
            storage_key: get_key(has_key)?,
            committer: Committer::start(database.clone(), max_user_count.into()),
            database,
        };
        // Of two replicas that start at once, the first one's key wins.
        let mut transaction = store.database.begin_write(KEY_CHECK).await?;
        sqlx::query("INSERT INTO service_settings VALUES ($1, $2) ON CONFLICT DO NOTHING")
            .bind(KEY_CHECK)
            .bind(store.storage_key.seal(&[], KEY_CHECK.as_bytes()))
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        let sealed = select_setting(&store.database, KEY_CHECK).await?;
        let opened = (store.storage_key).open(&sealed.unwrap_or_default(), KEY_CHECK.as_bytes());
        ensure!(
            opened.is_ok(),
            "the database {} is encrypted with another storage key; set FED_STORAGE_KEY to the key \
             with which it was created",
            store.database.get_url()
        );
        Ok(store)
    }

    pub fn get_database(&self) -> &Database {
        &self.database
    }

    pub fn compute_user_key(&self, user_id: &str) -> UserKey {
        let digest = self.storage_key.compute_digest("user", user_id.as_bytes());
        UserKey(digest.into())
    }

    /// A keyed 64-bit hash of `data`, which differs between users.
    pub fn compute_digest(&self, purpose: &str, user_key: &UserKey, data: &[u8]) -> i64 {
        let digest = (self.storage_key).compute_digest(purpose, &[&user_key.0, data].concat());
        i64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }

    pub async fn load_user(&self, user_key: &UserKey, query: &UserQuery) -> Result<UserRecords> {
        debug_assert!(query.record_names.len() <= MAX_QUERY_NAME_COUNT);
        let mut statement = sqlx::query_as(SELECT_USER)
            .bind(&user_key.0)
            .bind(query.sample_digest.unwrap_or_default());
        for index in 0..MAX_QUERY_NAME_COUNT {
            statement = statement.bind(query.record_names.get(index).map_or("", String::as_str));
        }
        let rows: Vec<(String, String, i64, Vec<u8>)> =
            statement.fetch_all(self.database.get_pool()).await?;
        let mut records = UserRecords {
            storage_key: self.storage_key.clone(),
            user_key: user_key.clone(),
            revision: None,
            loaded: HashMap::new(),
            changes: BTreeMap::new(),
            new_sample_digest: None,
            model_digest: String::new(),
            has_sample: false,
            timestamp: get_timestamp(),
        };
        for (kind, name, number, content) in rows {
            match kind.as_str() {
                "user" => {
                    (records.model_digest, records.revision) = (name, Some(number));
                    records.loaded.insert(UserRecords::STATE.into(), content);
                }
                "sample" => records.has_sample = true,
                _ if number <= records.timestamp as i64 => {}
                _ => drop(records.loaded.insert(name, content)),
            }
        }
        Ok(records)
    }

    /// Returns once the changes are durable.
    pub async fn commit_records(&self, records: UserRecords) -> Result<CommitOutcome> {
        self.committer.commit_records(records).await
    }

    /// Deletes every row of a user. Returns whether the user existed.
    pub async fn delete_user(&self, user_key: &UserKey) -> Result<bool> {
        let mut transaction = self.database.begin_write(&user_key.get_lock_key()).await?;
        let mut row_count = 0;
        for statement in [
            "DELETE FROM service_samples WHERE user_key = $1",
            "DELETE FROM service_records WHERE user_key = $1",
            "DELETE FROM service_users WHERE user_key = $1",
        ] {
            let query = sqlx::query(statement).bind(&user_key.0);
            row_count += query.execute(&mut *transaction).await?.rows_affected();
        }
        if row_count == 0 {
            return Ok(false);
        }
        let query = sqlx::query("UPDATE service_totals SET user_count = user_count - 1");
        query.execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.truncate_write_ahead_log().await?;
        Ok(true)
    }

    pub async fn delete_expired_records(&self, timestamp: u64) -> Result<()> {
        let mut transaction = self.database.begin_write("service/expiry").await?;
        let query = sqlx::query("DELETE FROM service_records WHERE expires_at <= $1");
        let result = query.bind(timestamp as i64).execute(&mut *transaction);
        let row_count = result.await?.rows_affected();
        transaction.commit().await?;
        if row_count > 0 {
            self.truncate_write_ahead_log().await?;
        }
        Ok(())
    }

    /// SQLite overwrites deleted rows in the database file, but its log keeps their earlier pages.
    async fn truncate_write_ahead_log(&self) -> Result<()> {
        if self.database.get_url().get_file().is_some() {
            let statement = sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)");
            statement.execute(self.database.get_pool()).await?;
        }
        Ok(())
    }

    pub async fn count_users(&self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT user_count FROM service_totals");
        Ok(query.fetch_one(self.database.get_pool()).await?)
    }

    /// The next page of the users who have the record `name`, in order of their keys.
    pub async fn list_users(&self, name: &str, after: Option<&UserKey>) -> Result<Vec<UserKey>> {
        let statement = "SELECT user_key FROM service_records WHERE user_key > $1 AND name = $2 \
                         ORDER BY user_key LIMIT $3";
        let query = sqlx::query_scalar(statement)
            .bind(after.map_or(vec![0], |key| key.0.clone()))
            .bind(name)
            .bind(PAGE_SIZE);
        let keys = query.fetch_all(self.database.get_pool()).await?;
        Ok(keys.into_iter().map(UserKey).collect())
    }

    pub async fn read_setting(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sealed = select_setting(&self.database, name).await?;
        let opened = sealed.map(|sealed| self.storage_key.open(&sealed, name.as_bytes()));
        (opened.transpose()).with_context(|| format!("cannot decrypt the setting {name}"))
    }

    pub async fn write_setting(&self, name: &str, content: &[u8]) -> Result<()> {
        let statement = "INSERT INTO service_settings VALUES ($1, $2) \
                         ON CONFLICT (name) DO UPDATE SET content = excluded.content";
        let sealed = self.storage_key.seal(content, name.as_bytes());
        let mut transaction = self.database.begin_write(name).await?;
        let query = sqlx::query(statement).bind(name).bind(sealed);
        query.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn has_model(&self, digest: &str) -> Result<bool> {
        let query = sqlx::query("SELECT file_name FROM service_models WHERE digest = $1");
        let row = query.bind(digest).fetch_optional(self.database.get_pool());
        Ok(row.await?.is_some())
    }

    /// The name and the content of each file of a model's directory. Models are not secret.
    pub async fn read_model(&self, digest: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let statement = "SELECT file_name, content FROM service_models WHERE digest = $1";
        let query = sqlx::query_as(statement).bind(digest);
        Ok(query.fetch_all(self.database.get_pool()).await?)
    }

    pub async fn write_model(&self, digest: &str, files: Vec<(String, Vec<u8>)>) -> Result<()> {
        let mut transaction = self.database.begin_write(digest).await?;
        for (file_name, content) in files {
            sqlx::query("INSERT INTO service_models VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(digest)
                .bind(file_name)
                .bind(content)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}

async fn select_setting(database: &Database, name: &str) -> Result<Option<Vec<u8>>> {
    let query = sqlx::query_scalar("SELECT content FROM service_settings WHERE name = $1");
    Ok(query.bind(name).fetch_optional(database.get_pool()).await?)
}
