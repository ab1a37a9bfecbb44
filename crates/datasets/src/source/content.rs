//! The bytes of one file, on disk or from an archive.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;

use crate::error::Error;
use crate::limits;
use crate::source::decompress::{Compression, open_decompressed};

/// A larger zip entry is inflated once for its checksum, and again as it is parsed.
const MAX_BUFFERED_ENTRY_BYTES: u64 = 16 << 20;

/// Receives the files of a source. Names are relative and use `/`.
pub(crate) trait FileVisitor {
    /// Called for every file before any is selected, where the source has an index.
    fn preview_name(&mut self, name: &str);

    /// Whether the file's content is needed.
    fn select_file(&mut self, name: &str) -> Result<bool, Error>;

    fn add_file(&mut self, name: String, content: Content) -> Result<(), Error>;
}

/// A file's bytes, which any thread can read.
pub(crate) enum Content {
    OnDisk(PathBuf),
    /// A `.gz` or `.xz` file on disk.
    Compressed(PathBuf, Compression),
    Unpacked(Vec<u8>),
    Zipped {
        bytes: Vec<u8>,
        deflated: bool,
        size: u64,
        checksum: u32,
    },
}

impl Content {
    pub fn get_buffered_bytes(&self) -> usize {
        match self {
            Content::OnDisk(_) | Content::Compressed(..) => 0,
            Content::Unpacked(bytes) | Content::Zipped { bytes, .. } => bytes.len(),
        }
    }

    /// A reader from the first byte, and the size if it is known. Call [`Content::verify_checksum`] first.
    pub fn open_reader(&self, display_path: &Path) -> Result<(Box<dyn Read + '_>, u64), Error> {
        Ok(match self {
            Content::OnDisk(path) => {
                let file = File::open(path).map_err(Error::map_read(path))?;
                let size = file.metadata().map_err(Error::map_read(path))?.len();
                limits::check_file_size(display_path, size)?;
                (Box::new(file), size)
            }
            Content::Compressed(path, compression) => {
                (Box::new(open_decompressed(path, *compression)?), 0)
            }
            Content::Unpacked(bytes) => (Box::new(&bytes[..]), bytes.len() as u64),
            Content::Zipped {
                bytes,
                deflated,
                size,
                ..
            } => {
                limits::check_file_size(display_path, *size)?;
                match deflated {
                    true => (Box::new(DeflateDecoder::new(&bytes[..]).take(*size)), *size),
                    false => (Box::new(Read::take(&bytes[..], *size)), *size),
                }
            }
        })
    }

    /// Verifies a zip entry before any of it is parsed, and keeps a small one inflated.
    pub fn verify_checksum(self, display_path: &Path) -> Result<Content, Error> {
        let Content::Zipped { checksum, .. } = self else {
            return Ok(self);
        };
        let (reader, size) = self.open_reader(display_path)?;
        let mut reader = CrcReader::new(reader);
        let inflated = if size <= MAX_BUFFERED_ENTRY_BYTES {
            Some(limits::read_all(display_path, &mut reader, size)?)
        } else {
            io::copy(&mut reader, &mut io::sink()).map_err(Error::map_read(display_path))?;
            None
        };
        if reader.crc().sum() != checksum {
            let problem = "the checksum is wrong; download the archive again";
            return Err(Error::from_problem(display_path, problem));
        }
        drop(reader);
        Ok(inflated.map_or(self, Content::Unpacked))
    }
}
