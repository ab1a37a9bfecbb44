//! Stores a client's participation log for one run.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use fed_federation::ClientId;
use fed_secagg::ParticipationLog;

use crate::ledger::Ledger;

pub struct ParticipationRecord {
    ledger: Arc<dyn Ledger>,
    key: String,
    /// What this process last read or wrote.
    last_content: Option<Vec<u8>>,
}

impl ParticipationRecord {
    /// The record exists once the client has uploaded. `run_id` must be a validated name.
    pub fn format_key(run_id: &str, client: &ClientId) -> String {
        format!("{run_id}/{client}.json")
    }

    pub fn open(ledger: Arc<dyn Ledger>, key: String) -> Result<(Self, ParticipationLog)> {
        let describe_failure = || {
            format!(
                "cannot use {}, without which this client cannot safely rejoin this run",
                ledger.describe_record(&key)
            )
        };
        let last_content = ledger.read_record(&key).with_context(describe_failure)?;
        let log = last_content
            .as_deref()
            .map(ParticipationLog::from_bytes)
            .transpose()
            .with_context(describe_failure)?;
        let record = Self {
            ledger,
            key,
            last_content,
        };
        Ok((record, log.unwrap_or_default()))
    }

    /// Fails if another process of the same client has written meanwhile: each would
    /// otherwise satisfy the log's rules alone, and violate them together.
    pub fn store_log(&mut self, bytes: &[u8]) -> io::Result<()> {
        let expected = self.last_content.as_deref();
        if !self.ledger.swap_record(&self.key, expected, bytes)? {
            return Err(io::Error::other(
                "another process is running as this client",
            ));
        }
        self.last_content = Some(bytes.into());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::FileLedger;

    #[test]
    fn a_second_writer_and_a_corrupt_log_are_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let ledger = Arc::new(FileLedger::new(directory.path().into()));
        let open = || ParticipationRecord::open(ledger.clone(), "run/a.json".into());
        let (mut first, mut second) = (open().unwrap().0, open().unwrap().0);
        first.store_log(b"one").unwrap();
        first.store_log(b"two").unwrap();
        assert!(second.store_log(b"three").is_err());
        assert!(format!("{:#}", open().err().unwrap()).contains("a.json"));
    }
}
