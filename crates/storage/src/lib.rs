//! Atomic writes, bounded reads, versioned JSON, encryption and output directories. Imports `fed-shell`.

mod atomic;
mod binary;
mod bounded;
mod directories;
mod encryption;
mod envelope;
mod secret;
mod staging;

pub use atomic::{AtomicWriter, StagedFile, create_private_directory, get_parent_directory};
pub use binary::BinaryFormat;
pub use bounded::{read_bounded, read_text_bounded};
pub use directories::{
    ModelDirectory, create_run_directory, ensure_no_results, get_data_directory,
};
pub use encryption::{DecryptionError, StorageKey, StorageKeyError};
pub use envelope::{Envelope, FormatError, check_version};
pub use secret::{generate_secret, read_or_create_secret, read_secret};
pub use staging::{StagingDirectory, remove_active_directories};
