//! Decompression within the size limits.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

use crate::error::Error;
use crate::limits;

/// Four times what `xz -9` needs.
const XZ_MEMORY_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Xz,
}

/// A decompressed stream, which fails once it outgrows the limit.
pub(crate) struct LimitedReader {
    stream: Box<dyn Read>,
    pub remaining_bytes: u64,
}

impl Read for LimitedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.stream.read(buffer)?;
        let remaining_bytes = self.remaining_bytes.checked_sub(read as u64);
        self.remaining_bytes = remaining_bytes
            .ok_or_else(|| io::Error::new(io::ErrorKind::FileTooLarge, describe_ratio_limit()))?;
        Ok(read)
    }
}

pub(crate) fn open_decompressed(
    path: &Path,
    compression: Compression,
) -> Result<LimitedReader, Error> {
    let (file, remaining_bytes) = open_archive(path)?;
    let stream: Box<dyn Read> = match compression {
        Compression::None => Box::new(file),
        Compression::Gzip => Box::new(MultiGzDecoder::new(file)),
        Compression::Xz => {
            let decoder = Stream::new_stream_decoder(XZ_MEMORY_BYTES, CONCATENATED);
            let decoder = decoder.map_err(|error| Error::map_read(path)(error.into()))?;
            Box::new(XzDecoder::new_stream(file, decoder))
        }
    };
    Ok(LimitedReader {
        stream,
        remaining_bytes,
    })
}

/// The archive, and how many bytes it may unpack to.
pub(crate) fn open_archive(path: &Path) -> Result<(BufReader<File>, u64), Error> {
    let file = File::open(path).map_err(Error::map_read(path))?;
    let size = file.metadata().map_err(Error::map_read(path))?.len();
    let max_bytes = size.saturating_mul(limits::ARCHIVE_RATIO);
    Ok((
        BufReader::new(file),
        max_bytes.max(limits::ARCHIVE_FLOOR_BYTES),
    ))
}

pub(crate) fn describe_ratio_limit() -> String {
    let ratio = limits::ARCHIVE_RATIO;
    format!("it unpacks to over the limit of {ratio} times its size; if you trust it, unpack it")
}
