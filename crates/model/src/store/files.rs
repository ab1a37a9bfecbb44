//! The files of a model or backbone directory.

use std::path::Path;

use fed_storage::AtomicWriter;

use crate::error::{Error, Result};

pub const CONFIG_FILE: &str = "config.json";
pub const WEIGHTS_FILE: &str = "model.safetensors";
pub const PICKLE_FILE: &str = "pytorch_model.bin";
pub const VOCABULARY_FILE: &str = "vocab.txt";

/// Enough for a vocabulary or a config with a million tokens or labels.
const MAX_TEXT_BYTES: u64 = 128 << 20;

pub fn read_text(path: &Path) -> Result<String> {
    fed_storage::read_text_bounded(path, MAX_TEXT_BYTES).map_err(Error::from_read(path))
}

pub fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    AtomicWriter::new()
        .write(path, bytes.as_ref())
        .map_err(Error::from_write(path))
}

pub fn create_directory(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory).map_err(Error::from_write(directory))
}
