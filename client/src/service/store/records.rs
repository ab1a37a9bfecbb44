//! One user's records as they were read, and the changes to commit.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};
use fed_storage::StorageKey;

/// A keyed hash of a user's id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UserKey(pub(super) Vec<u8>);

impl UserKey {
    /// The key of `Database::begin_write`. Collisions only serialise writers.
    pub(super) fn get_lock_key(&self) -> String {
        format!("service/{:x?}", self.0.first_chunk::<8>())
    }

    /// Binds a record to its user and its name, so that it opens nowhere else.
    fn build_associated_data(&self, name: &str) -> Vec<u8> {
        [b"service/", &self.0[..], name.as_bytes()].concat()
    }
}

pub(super) struct SealedRecord {
    pub content: Vec<u8>,
    pub expires_at: i64,
}

pub struct UserRecords {
    pub(super) storage_key: StorageKey,
    pub(super) user_key: UserKey,
    /// `None` for a new user. Each commit checks it, and replaces it with a random number.
    pub(super) revision: Option<i64>,
    pub(super) loaded: HashMap<String, Vec<u8>>,
    /// `None` removes a record.
    pub(super) changes: BTreeMap<String, Option<SealedRecord>>,
    pub(super) new_sample_digest: Option<i64>,
    /// The digest of the free-text profile's model, or empty.
    pub model_digest: String,
    /// Whether the query's sample digest is stored.
    pub has_sample: bool,
    /// When the records were read, in Unix seconds.
    pub timestamp: u64,
}

impl UserRecords {
    /// The record that is read with every query, and that every commit must write.
    pub const STATE: &str = "state";

    pub fn exists(&self) -> bool {
        self.revision.is_some()
    }

    /// `None` if the record does not exist, has expired or was not in the query.
    pub fn read_record(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let associated_data = self.user_key.build_associated_data(name);
        let sealed = self.loaded.get(name);
        let opened = sealed.map(|sealed| self.storage_key.open(sealed, &associated_data));
        (opened.transpose()).with_context(|| format!("cannot decrypt a user's record {name}"))
    }

    /// Without a `lifetime`, the record never expires.
    pub fn write_record(&mut self, name: &str, content: &[u8], lifetime: Option<Duration>) {
        let associated_data = self.user_key.build_associated_data(name);
        let expires_at = lifetime.map(|lifetime| (self.timestamp + lifetime.as_secs()) as i64);
        let record = SealedRecord {
            content: self.storage_key.seal(content, &associated_data),
            expires_at: expires_at.unwrap_or(i64::MAX),
        };
        self.changes.insert(name.into(), Some(record));
    }

    pub fn remove_record(&mut self, name: &str) {
        self.changes.insert(name.into(), None);
    }

    /// Stores `digest` until the user is deleted.
    pub fn insert_sample_digest(&mut self, digest: i64) {
        self.new_sample_digest = Some(digest);
    }
}
