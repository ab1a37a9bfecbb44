//! Serialises the processes that change one profile. Readers need no lock.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// An exclusive lock on a hidden file beside the profile, whose own inode each write replaces.
pub(super) struct WriteLock {
    path: PathBuf,
    _file: File,
}

impl WriteLock {
    /// Blocks until no other process holds the lock of `profile_path`.
    pub fn acquire(profile_path: &Path) -> io::Result<Self> {
        let mut name = OsString::from(".");
        name.push(profile_path.file_name().unwrap_or_default());
        name.push(".lock");
        let path = profile_path.with_file_name(name);
        loop {
            let file = File::options().append(true).create(true).open(&path)?;
            file.lock()?;
            // The previous holder removes the file, and a lock on a removed file excludes nobody.
            #[cfg(unix)]
            if std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0 {
                continue;
            }
            return Ok(Self { path, _file: file });
        }
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        if cfg!(unix) {
            fs::remove_file(&self.path).ok();
        }
    }
}
