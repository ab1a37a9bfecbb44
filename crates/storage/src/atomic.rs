//! Atomic file writes: a crash leaves the old content or the new one.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Writes a temporary file in the target's directory, which must exist, and renames it.
#[derive(Clone, Copy, Debug)]
pub struct AtomicWriter {
    private: bool,
    replace: bool,
    fsync: bool,
}

impl Default for AtomicWriter {
    fn default() -> Self {
        Self::new()
    }
}

impl AtomicWriter {
    /// Replaces the target, takes the file mode from the umask, and calls fsync.
    pub const fn new() -> Self {
        Self {
            private: false,
            replace: true,
            fsync: true,
        }
    }

    /// Whether the file has mode 0600 from its creation.
    pub const fn with_private_mode(self, private: bool) -> Self {
        Self { private, ..self }
    }

    /// If `replace` is false, an existing target is kept and the error is `AlreadyExists`.
    pub const fn with_replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Turn `fsync` off only for a file that can be written again after a power failure.
    pub const fn with_fsync(self, fsync: bool) -> Self {
        Self { fsync, ..self }
    }

    pub fn write(self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.stage(path, bytes)?.commit()
    }

    /// Writes the temporary file, and leaves the rename to [`StagedFile::commit`].
    ///
    /// A replacing write without private mode uses the fixed name `PATH.partial`, so that crashes
    /// do not accumulate files; one process at a time may write such a path. Any other write
    /// creates a random name exclusively, and may run concurrently.
    pub fn stage(self, path: &Path, bytes: &[u8]) -> io::Result<StagedFile> {
        let has_fixed_name = self.replace && !self.private;
        let mut options = File::options();
        options.write(true).create(true).truncate(true);
        options.create_new(!has_fixed_name);
        #[cfg(unix)]
        if self.private {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let mut builder = tempfile::Builder::new();
        if has_fixed_name {
            let file_name = path.file_name().unwrap_or_default();
            builder.prefix(file_name).rand_bytes(0).suffix(".partial");
        }
        let mut file = builder.make_in(get_parent_directory(path), |path| options.open(path))?;
        file.as_file_mut().write_all(bytes)?;
        if self.fsync {
            file.as_file().sync_all()?;
        }
        Ok(StagedFile {
            writer: self,
            file,
            target: path.into(),
        })
    }
}

/// A complete temporary file. Dropping it removes it.
pub struct StagedFile {
    writer: AtomicWriter,
    file: NamedTempFile,
    target: PathBuf,
}

impl StagedFile {
    pub fn commit(self) -> io::Result<()> {
        if self.writer.replace {
            self.file.persist(&self.target)?;
        } else {
            self.file.persist_noclobber(&self.target)?;
        }
        if self.writer.fsync {
            sync_parent_directory(&self.target)?;
        }
        Ok(())
    }
}

/// Makes a rename to `path` durable. Windows cannot open a directory, and journals renames.
pub(crate) fn sync_parent_directory(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(get_parent_directory(path))?.sync_all()?;
    }
    Ok(())
}

/// The directory that contains `path`, which is `.` for a bare name.
pub fn get_parent_directory(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// Creates `path` and its missing parents with mode 0700. Existing directories keep their mode.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_target_changes_only_on_commit_and_no_temporary_file_remains() {
        for private in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("file");
            let writer = AtomicWriter::new().with_private_mode(private);
            writer.with_replace(false).write(&path, b"first").unwrap();
            let error = writer.with_replace(false).write(&path, b"second");
            assert_eq!(error.unwrap_err().kind(), io::ErrorKind::AlreadyExists);
            drop(writer.stage(&path, b"third").unwrap());
            assert_eq!(fs::read(&path).unwrap(), b"first");
            writer.write(&path, b"last").unwrap();
            assert_eq!(fs::read(&path).unwrap(), b"last");
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_private_write_replaces_a_readable_file_with_mode_0600() {
        use std::os::unix::fs::PermissionsExt;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        fs::write(&path, "old").unwrap();
        let writer = AtomicWriter::new().with_private_mode(true);
        writer.write(&path, b"new").unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}
