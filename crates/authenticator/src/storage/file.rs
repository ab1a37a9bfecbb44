//! Loads a profile, and writes it atomically with private permissions.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use fed_storage::AtomicWriter;

use super::format::{decode_profile, encode_profile, is_profile_prefix};
use super::lock::WriteLock;
use crate::{Error, Profile, Result};

/// Enough for tens of millions of enrolled keys.
const MAX_BYTES: u64 = 64 << 20;
/// Covers the envelope and the first field of the profile.
const PREFIX_BYTES: u64 = 256;

impl Profile {
    /// Reads a profile of version 1 to 3, and checks its checksum if the version has one.
    pub fn load(path: &Path) -> Result<Profile> {
        let bytes = fed_storage::read_bounded(path, MAX_BYTES).map_err(Error::from_read(path))?;
        let profile = decode_profile(&bytes, path)?;
        if !profile.is_well_formed() {
            return Err(Error::Damaged(path.into()));
        }
        Ok(profile)
    }

    /// Writes a new file. If `path` exists, the result is [`Error::Exists`].
    pub fn create(&self, path: &Path) -> Result<()> {
        self.write_file(path, false)
    }

    /// Atomically replaces the profile at `path`, or at the target of that symbolic link. A file
    /// that is not a profile is left unchanged.
    pub fn replace(&self, path: &Path) -> Result<()> {
        if !Self::check_destination(path)? {
            return self.create(path);
        }
        let (target, _lock) = lock_target(path)?;
        self.write_file(&target, true)
    }

    /// Loads the profile at `path`, applies `change` and stores the result. Concurrent updates
    /// are serialised, so none is lost. The file is not written if the profile is unchanged.
    pub fn update<T, E: From<Error>>(
        path: &Path,
        change: impl FnOnce(&mut Profile) -> Result<T, E>,
    ) -> Result<T, E> {
        Self::check_destination(path)?;
        let (target, _lock) = lock_target(path)?;
        let mut profile = Self::load(path)?;
        let original_bytes = encode_profile(&profile).ok();
        let output = change(&mut profile)?;
        if original_bytes.is_none() || encode_profile(&profile).ok() != original_bytes {
            profile.write_file(&target, true)?;
        }
        Ok(output)
    }

    /// Whether `path` exists. [`Error::NotProfile`] if it is neither a profile nor an empty file.
    pub fn check_destination(path: &Path) -> Result<bool> {
        if fs::symlink_metadata(path).is_err() {
            return Ok(false);
        }
        if path.is_file() {
            let mut prefix = Vec::new();
            let read = File::open(path).and_then(|f| f.take(PREFIX_BYTES).read_to_end(&mut prefix));
            read.map_err(Error::from_read(path))?;
            if prefix.is_empty() || is_profile_prefix(&prefix) {
                return Ok(true);
            }
        }
        Err(Error::NotProfile(path.into()))
    }

    fn write_file(&self, path: &Path, may_replace: bool) -> Result<()> {
        let writer = AtomicWriter::new().with_private_mode(true);
        let try_write = || -> io::Result<()> {
            fs::create_dir_all(fed_storage::get_parent_directory(path))?;
            writer
                .with_replace(may_replace)
                .write(path, &encode_profile(self)?)
        };
        try_write().map_err(|source| match source.kind() {
            ErrorKind::AlreadyExists if path.exists() => Error::Exists(path.into()),
            _ => Error::from_write(path)(source),
        })
    }
}

/// Resolves symbolic links, so that a rename keeps them and every alias takes the same lock.
fn lock_target(path: &Path) -> Result<(PathBuf, WriteLock)> {
    let target = fs::canonicalize(path).map_err(Error::from_read(path))?;
    let lock = WriteLock::acquire(&target).map_err(Error::from_write(path))?;
    Ok((target, lock))
}
