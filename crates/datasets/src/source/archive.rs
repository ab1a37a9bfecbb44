//! Zip and tar archives, read in place.

use std::io::{self, BufReader, Read};
use std::path::Path;

use zip::{CompressionMethod, ZipArchive};

use crate::error::Error;
use crate::limits;
use crate::source::content::{Content, FileVisitor};
use crate::source::decompress::{
    Compression, describe_ratio_limit, open_archive, open_decompressed,
};

pub(crate) fn visit_zip(path: &Path, visitor: &mut dyn FileVisitor) -> Result<(), Error> {
    let (file, max_bytes) = open_archive(path)?;
    let map_error =
        |error| Error::from_problem(path, format!("cannot read it as a zip file: {error}"));
    let mut archive = ZipArchive::new(file).map_err(map_error)?;
    if archive.decompressed_size() > Some(max_bytes.into()) {
        return Err(Error::from_problem(path, describe_ratio_limit()));
    }
    let mut files = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(map_error)?;
        if entry.is_file() {
            let name = normalize_entry_name(&entry.name().map_err(map_error)?);
            visitor.preview_name(&name);
            files.push((index, name));
        }
    }
    // Entries can share their bytes, and one that is streamed hides from the sum above.
    let mut unpacked = 0_u64;
    for (index, name) in files {
        if !visitor.select_file(&name)? {
            continue;
        }
        // Raw, so that other threads do the inflating.
        let entry = archive.by_index_raw(index).map_err(map_error)?;
        let deflated = entry.compression() == CompressionMethod::DEFLATE;
        if entry.encrypted() || !(deflated || entry.compression() == CompressionMethod::STORE) {
            let problem = "it is encrypted, or not compressed with Deflate; unpack it first";
            return Err(Error::from_problem(path, problem));
        }
        let (size, packed, checksum) = (entry.size(), entry.compressed_size(), entry.crc32());
        unpacked = unpacked.saturating_add(size.max(packed));
        if unpacked > max_bytes {
            return Err(Error::from_problem(path, describe_ratio_limit()));
        }
        let content = Content::Zipped {
            bytes: limits::read_all(&path.join(&name), entry, packed)?,
            deflated,
            size,
            checksum,
        };
        visitor.add_file(name, content)?;
    }
    Ok(())
}

pub(crate) fn visit_tar(
    path: &Path,
    compression: Compression,
    visitor: &mut dyn FileVisitor,
) -> Result<(), Error> {
    // The tar crate's messages quote the bytes that it took for a header.
    let map_error = |error: io::Error| match error.kind() {
        io::ErrorKind::FileTooLarge => Error::from_problem(path, describe_ratio_limit()),
        _ => Error::from_problem(path, "it is damaged, truncated or not a tar archive"),
    };
    let unpacked = open_decompressed(path, compression)?;
    let max_bytes = unpacked.remaining_bytes;
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 16, unpacked));
    let mut declared = 0_u64;
    for entry in archive.entries().map_err(map_error)? {
        let mut entry = entry.map_err(map_error)?;
        let size = entry.size();
        declared = declared.saturating_add(size);
        if declared > max_bytes {
            return Err(Error::from_problem(path, describe_ratio_limit()));
        }
        let name = normalize_entry_name(&String::from_utf8_lossy(&entry.path_bytes()));
        if entry.header().entry_type().is_file() && visitor.select_file(&name)? {
            limits::check_file_size(&path.join(&name), size)?;
            let mut bytes = vec![0; size as usize];
            entry.read_exact(&mut bytes).map_err(map_error)?;
            visitor.add_file(name, Content::Unpacked(bytes))?;
        }
    }
    // The compressor's checksum comes after the last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(map_error)?;
    Ok(())
}

fn normalize_entry_name(name: &str) -> String {
    name.trim_start_matches("./").replace('\\', "/")
}
