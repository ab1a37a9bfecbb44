//! Versioned binary records, for data that is read and written on every request.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::envelope::{FormatError, check_version};

/// A version byte, then MessagePack with field names, so that later releases can add fields.
#[derive(Clone, Copy, Debug)]
pub struct BinaryFormat {
    version: u8,
}

impl BinaryFormat {
    /// `version` is written, and is the highest that is read.
    pub const fn new(version: u8) -> Self {
        Self { version }
    }

    /// # Panics
    ///
    /// If the `Serialize` implementation of `content` fails, which a derived one does not.
    pub fn encode(self, content: &impl Serialize) -> Vec<u8> {
        let mut bytes = vec![self.version];
        rmp_serde::encode::write_named(&mut bytes, content).expect("the content is serializable");
        bytes
    }

    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, FormatError> {
        let (&version, content) = bytes.split_first().ok_or(FormatError::Content)?;
        check_version(version.into(), self.version.into())?;
        // The decoder's message may quote the content.
        rmp_serde::from_slice(content).map_err(|_| FormatError::Content)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_version_is_read_and_a_newer_or_truncated_one_is_rejected() {
        let bytes = BinaryFormat::new(2).encode(&[1.5_f32, f32::INFINITY]);
        let decode = |version, bytes| BinaryFormat::new(version).decode::<Vec<f32>>(bytes);
        assert_eq!(decode(3, &bytes), Ok(vec![1.5, f32::INFINITY]));
        let (found, supported) = (2, 1);
        let expected = Err(FormatError::Version { found, supported });
        assert_eq!(decode(1, &bytes), expected);
        for length in 0..bytes.len() {
            assert_eq!(decode(2, &bytes[..length]), Err(FormatError::Content));
        }
    }
}
