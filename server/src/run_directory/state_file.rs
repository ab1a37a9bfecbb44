//! The JSON files under `state/`. They have a checksum, because a changed digit is still valid JSON.

use std::path::Path;

use anyhow::{Result, anyhow};
use fed_shell::format_command_with;
use fed_storage::{Envelope, FormatError};
use serde::Serialize;
use serde::de::DeserializeOwned;

const ENVELOPE: Envelope = Envelope::new(1).with_checksum("content");

/// A checkpoint names each of up to a million clients a few times.
const MAX_BYTES: u64 = 512 << 20;

/// Keys are sorted, as earlier releases expect.
pub fn encode_state(content: &impl Serialize) -> Result<Vec<u8>> {
    Ok(ENVELOPE.encode(&serde_json::to_value(content)?)?)
}

pub fn read_state<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || Ok(ENVELOPE.decode(&fed_storage::read_bounded(path, MAX_BYTES)?)?);
    read().map_err(|cause| build_unreadable_error(path, cause))
}

pub fn build_unreadable_error(path: &Path, cause: anyhow::Error) -> anyhow::Error {
    let (condition, remedy) = match cause.downcast_ref() {
        Some(FormatError::Version { .. }) => ("another release's", "To start again"),
        _ => (
            "damaged or unreadable",
            "Restore the directory from a backup, or start again",
        ),
    };
    anyhow!(
        "the checkpoint is {condition} at {}: {cause}. Nothing was changed. {remedy}: {}",
        path.display(),
        format_restart_command()
    )
}

pub fn format_restart_command() -> String {
    format_command_with(&[("--out", "NEW_DIR")])
}
