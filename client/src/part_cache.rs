//! The parts of a fleet's current model, stored by digest so that only changed ones are fetched.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytemuck::Pod;
use fed_federation::Digest;
use fed_storage::AtomicWriter;

/// Its methods block.
#[derive(Clone)]
pub struct PartCache {
    pub directory: PathBuf,
}

impl PartCache {
    /// `None` if the part is missing or corrupt.
    pub fn read_part<T: Pod>(&self, digest: Digest) -> Option<Vec<T>> {
        let file = fs::File::open(self.directory.join(digest.to_hex())).ok()?;
        digest.read_values(file).ok()
    }

    pub fn write_part(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        let path = self.directory.join(digest.to_hex());
        // Private mode uses a unique temporary name, and reads are verified, so no fsync is needed.
        let writer = AtomicWriter::new()
            .with_private_mode(true)
            .with_fsync(false);
        fs::create_dir_all(&self.directory)
            .and_then(|()| writer.write(&path, bytes))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes every part but those of `digests`.
    pub fn retain_parts(&self, digests: &[Digest]) {
        let retained_names = Vec::from_iter(digests.iter().map(Digest::to_hex));
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            if Digest::is_hex(&name) && !retained_names.contains(&name) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }
}
