//! A run's output directory.
//!
//! ```text
//! metrics.json, report.html, model/   results, all derived from the state
//! state/lock                          held by the one process that may write
//! state/run.json                      the manifest; written once
//! state/checkpoint.json               replacing this file is the commit
//! state/blobs/DIGEST                  the tensors that the checkpoint references
//! ```

mod directory;
pub mod manifest;
mod report;
mod state_file;

pub use directory::{BlobStore, Commit, RunDirectory};
