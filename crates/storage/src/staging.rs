//! Temporary directories in which a file or a directory is completed before it is renamed to its target.
//!
//! One is removed when it is dropped or when the program exits. After a crash, the next process
//! that stages the same target removes it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::atomic::{get_parent_directory, sync_parent_directory};

static ACTIVE_DIRECTORIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

const LOCK_FILE: &str = "lock";

pub struct StagingDirectory {
    directory: PathBuf,
    target: PathBuf,
    /// Tells other processes that `directory` is in use.
    _lock: File,
}

impl StagingDirectory {
    /// Creates a hidden directory beside `target`, and any missing parent.
    pub fn create(target: &Path) -> io::Result<Self> {
        let parent = get_parent_directory(target);
        fs::create_dir_all(parent)?;
        Self::remove_abandoned(target);
        loop {
            let mut active = lock_active_directories();
            let directory = tempfile::Builder::new()
                .prefix(&get_prefix(target))
                .tempdir_in(parent)?;
            let lock_path = directory.path().join(LOCK_FILE);
            // Until it is locked, another process may consider it abandoned and remove it.
            let lock = match File::create(&lock_path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                created => created?,
            };
            // Where the file system has no locks, no process can remove it either.
            lock.lock().ok();
            if lock_path.exists() {
                let directory = directory.keep();
                active.push(directory.clone());
                return Ok(Self {
                    directory,
                    target: target.into(),
                    _lock: lock,
                });
            }
        }
    }

    /// Removes what crashed processes staged for `target`.
    pub fn remove_abandoned(target: &Path) {
        let prefix = get_prefix(target);
        let entries = fs::read_dir(get_parent_directory(target));
        for entry in entries.into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name
                .as_encoded_bytes()
                .starts_with(prefix.as_encoded_bytes())
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && let Ok(lock) = File::create(entry.path().join(LOCK_FILE))
                && lock.try_lock().is_ok()
            {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }

    /// Where the caller creates the file or the directory.
    pub fn get_path(&self) -> PathBuf {
        self.directory.join("content")
    }

    /// Renames the content to the target. That fails if the target is a directory with entries.
    pub fn commit(self) -> io::Result<()> {
        let _exit_is_blocked = lock_active_directories();
        fs::rename(self.get_path(), &self.target)?;
        sync_parent_directory(&self.target)
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.directory).ok();
        lock_active_directories().retain(|directory| *directory != self.directory);
    }
}

/// Removes the directories of threads that are still writing. No commit can follow it.
pub fn remove_active_directories() {
    let active = lock_active_directories();
    for directory in active.iter() {
        fs::remove_dir_all(directory).ok();
    }
    std::mem::forget(active);
}

fn lock_active_directories() -> MutexGuard<'static, Vec<PathBuf>> {
    ACTIVE_DIRECTORIES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
}

fn get_prefix(target: &Path) -> OsString {
    let mut prefix = OsString::from(".");
    prefix.push(target.file_name().unwrap_or_default());
    prefix.push("-partial-");
    prefix
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_directories_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let target = parent.path().join("model");
        let [abandoned, unrelated] =
            [".model-partial-a1b2c3", ".model-backup"].map(|name| parent.path().join(name));
        fs::create_dir_all(abandoned.join("content")).unwrap();
        fs::create_dir(&unrelated).unwrap();

        let first = StagingDirectory::create(&target).unwrap();
        fs::write(first.get_path(), "first").unwrap();
        drop(StagingDirectory::create(&target).unwrap());
        first.commit().unwrap();
        assert_eq!(fs::read(&target).unwrap(), b"first");
        assert!(unrelated.exists());
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 2);
    }
}
