//! Input size limits. Each limit is well above the public corpora.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::Error;

/// Bytes in one table or log, after unpacking.
pub const FILE_BYTES: u64 = 2 << 30;
/// Bytes in one line.
pub const LINE_BYTES: usize = 1 << 20;
/// Bytes in a JSON file that is one document, not a record per line.
pub const JSON_DOCUMENT_BYTES: usize = 64 << 20;
/// An archive may unpack to this many times its size, or to [`ARCHIVE_FLOOR_BYTES`] if that is more.
pub const ARCHIVE_RATIO: u64 = 200;
pub const ARCHIVE_FLOOR_BYTES: u64 = 256 << 20;
/// Files in one directory or archive.
pub const FILES: usize = 5_000_000;
/// Samples in one corpus.
pub const SAMPLES: usize = 20_000_000;
/// Presses in one corpus.
pub const KEYS: usize = 1_000_000_000;

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    let file = File::open(path).map_err(Error::map_read(path))?;
    let size = file.metadata().map_err(Error::map_read(path))?.len();
    read_all(path, file, size)
}

/// Reads a file that declares `size` bytes. A pipe declares none, and an archive can declare a wrong size.
pub(crate) fn read_all(path: &Path, reader: impl Read, size: u64) -> Result<Vec<u8>, Error> {
    check_file_size(path, size)?;
    let mut bytes = Vec::with_capacity(size as usize);
    let read = reader.take(FILE_BYTES + 1).read_to_end(&mut bytes);
    check_file_size(path, read.map_err(Error::map_read(path))? as u64)?;
    Ok(bytes)
}

pub(crate) fn check_file_size(path: &Path, size: u64) -> Result<(), Error> {
    if size > FILE_BYTES {
        return Err(Error::from_problem(path, describe_file_limit()));
    }
    Ok(())
}

pub(crate) fn describe_file_limit() -> String {
    let limit = FILE_BYTES >> 30;
    format!("over the limit of {limit} GiB for one file; split it into several")
}

pub(crate) fn check_count(
    path: &Path,
    count: usize,
    limit: usize,
    noun: &str,
) -> Result<(), Error> {
    if count > limit {
        let problem = format!("over the limit of {limit} {noun}; read a part of it at a time");
        return Err(Error::from_problem(path, problem));
    }
    Ok(())
}
