//! Reads whole files up to a size limit, so that a huge file or a device cannot exhaust memory.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Fails with [`ErrorKind::FileTooLarge`] if `path` holds more than `max_bytes`.
pub fn read_bounded(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    // A pipe or a device has length 0, so the read is bounded too.
    let declared_length = file.metadata()?.len();
    if declared_length <= max_bytes {
        let mut bytes = Vec::with_capacity(declared_length as usize);
        if file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 <= max_bytes {
            return Ok(bytes);
        }
    }
    let message = format!("the file is larger than the limit of {max_bytes} bytes");
    Err(io::Error::new(ErrorKind::FileTooLarge, message))
}

/// [`read_bounded`] for UTF-8 text.
pub fn read_text_bounded(path: &Path, max_bytes: u64) -> io::Result<String> {
    String::from_utf8(read_bounded(path, max_bytes)?)
        .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_at_the_limit_is_read_and_a_larger_one_is_rejected() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "four").unwrap();
        assert_eq!(read_text_bounded(file.path(), 4).unwrap(), "four");
        let get_error_kind = |path| read_bounded(path, 3).unwrap_err().kind();
        assert_eq!(get_error_kind(file.path()), ErrorKind::FileTooLarge);
        #[cfg(unix)]
        assert_eq!(
            get_error_kind(Path::new("/dev/zero")),
            ErrorKind::FileTooLarge
        );
    }
}
