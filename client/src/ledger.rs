//! Durable storage for what a client has disclosed, on which its rules against differencing depend.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use fed_storage::AtomicWriter;

/// A participation log names the holders of at most 32 uploads for each of three steps.
const MAX_RECORD_BYTES: u64 = 256 << 20;

/// A key-value store that survives restarts. Its methods are called on threads that may block.
///
/// A key is a relative path of validated names, such as `RUN/CLIENT.json`.
pub trait Ledger: Send + Sync + 'static {
    fn read_record(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// Atomically and durably stores `content`, if the record equals `expected`. Returns whether it did.
    fn swap_record(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> io::Result<bool>;

    /// Where the record `key` is stored, for error messages.
    fn describe_record(&self, key: &str) -> String;
}

/// One file for each record.
pub struct FileLedger {
    directory: PathBuf,
}

impl FileLedger {
    /// Writes nothing until a record is stored.
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// The ledger in the user's data directory, which is created now so that a failure is early.
    pub fn open_default() -> anyhow::Result<Self> {
        let directory = Self::get_default_directory()?;
        fs::create_dir_all(&directory).map_err(|error| {
            anyhow::anyhow!(
                "cannot create {}, where a client records its sums; XDG_DATA_HOME selects another directory: {error}",
                directory.display()
            )
        })?;
        Ok(Self::new(directory))
    }

    pub fn get_default_directory() -> anyhow::Result<PathBuf> {
        Ok(fed_storage::get_data_directory()?.join("ledgers"))
    }
}

impl Ledger for FileLedger {
    fn read_record(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        match fed_storage::read_bounded(&self.directory.join(key), MAX_RECORD_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    fn swap_record(&self, key: &str, expected: Option<&[u8]>, content: &[u8]) -> io::Result<bool> {
        let path = self.directory.join(key);
        fs::create_dir_all(fed_storage::get_parent_directory(&path))?;
        let lock = File::create(path.with_extension("lock"))?;
        lock.lock()?;
        if self.read_record(key)?.as_deref() != expected {
            return Ok(false);
        }
        AtomicWriter::new().write(&path, content).map(|()| true)
    }

    fn describe_record(&self, key: &str) -> String {
        self.directory.join(key).display().to_string()
    }
}
