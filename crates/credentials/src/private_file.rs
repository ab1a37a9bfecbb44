//! Small versioned JSON files with mode 0600.

use std::io;
use std::path::Path;

use fed_storage::{AtomicWriter, Envelope, StagedFile};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const ENVELOPE: Envelope = Envelope::new(1);
/// Real files have about 2 KB.
const MAX_BYTES: u64 = 64 * 1024;
const WRITER: AtomicWriter = AtomicWriter::new().with_private_mode(true);

/// `file_kind` names the file in errors, which never quote its content.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, file_kind: &str) -> Result<T> {
    let describe = |cause: String| Error::file(path, format!("cannot read {file_kind}: {cause}"));
    let bytes = fed_storage::read_bounded(path, MAX_BYTES);
    let bytes = bytes.map_err(|error| describe(error.to_string()))?;
    let content = ENVELOPE.decode(&bytes);
    content.map_err(|error| describe(error.to_string()))
}

/// Reads `path`, after writing the result of `create` there if it does not exist.
pub(crate) fn read_or_create_json<T: Serialize + DeserializeOwned>(
    path: &Path,
    file_kind: &str,
    create: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if !path.exists() {
        let staged = stage_with(WRITER.with_replace(false), path, &create()?);
        let written = staged.and_then(StagedFile::commit);
        // If another process won the race, its file is used.
        if !path.exists() {
            written.map_err(Error::from_write(path))?;
        }
    }
    read_json(path, file_kind)
}

pub(crate) fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    let staged = stage_json(path, content)?;
    staged.commit().map_err(Error::from_write(path))
}

pub(crate) fn stage_json(path: &Path, content: &impl Serialize) -> Result<StagedFile> {
    stage_with(WRITER, path, content).map_err(Error::from_write(path))
}

fn stage_with(
    writer: AtomicWriter,
    path: &Path,
    content: &impl Serialize,
) -> io::Result<StagedFile> {
    fed_storage::create_private_directory(fed_storage::get_parent_directory(path))?;
    writer.stage(path, &ENVELOPE.encode_pretty(content)?)
}

#[cfg(unix)]
pub(crate) fn is_accessible_to_others(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.metadata()
        .is_ok_and(|metadata| metadata.mode() & 0o077 != 0)
}

/// The data directory inherits the access control list of the user's profile.
#[cfg(not(unix))]
pub(crate) fn is_accessible_to_others(_: &Path) -> bool {
    false
}
