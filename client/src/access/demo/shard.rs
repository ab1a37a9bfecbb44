//! Saves the page's enrolment typing as a shard.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use fed_access::Recording;
use fed_datasets::Shard;
use fed_keystrokes::{Corpus, User};

pub struct ShardWriter {
    /// `--out` is used once, so that a retry or the next user gets an unused directory.
    output_directory: Mutex<Option<PathBuf>>,
}

impl ShardWriter {
    pub fn new(output_directory: Option<PathBuf>) -> Self {
        let output_directory = Mutex::new(output_directory);
        Self { output_directory }
    }

    /// `json` has an array of events for each sample. Returns the shard's directory.
    pub fn save_shard(&self, json: &[u8]) -> Result<PathBuf> {
        let recordings = serde_json::from_slice::<Vec<Recording>>(json).ok();
        let recordings = recordings.filter(|recordings| recordings.len() >= 2);
        let recordings = recordings.context("finish enrolling first")?;
        // Two users' shards may join one federation, so their ids must differ.
        let id = format!("demo-{:08x}", rand::random::<u32>());
        let users = vec![User {
            name: id.clone(),
            samples: recordings.iter().map(Recording::to_sample).collect(),
        }];
        let (train, held_out) = Corpus { users }.split_by_time();
        let shard = Shard {
            id,
            labels: None,
            train,
            held_out,
        };
        let output_directory = self.output_directory.lock();
        let directory = match output_directory
            .unwrap_or_else(PoisonError::into_inner)
            .take()
        {
            Some(directory) => directory,
            None => fed_storage::create_run_directory("demo")?,
        };
        let written = shard.write_directory(&directory);
        written.context("nothing was saved; save again to use a new directory under runs/")?;
        tracing::info!(directory = %fed_shell::quote_word(&directory), "saved a shard");
        Ok(directory)
    }
}
