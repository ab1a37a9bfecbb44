//! Versioned JSON, with or without a checksum.
//!
//! Error messages never quote the content, which may be a key or a biometric template.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error(
        "it has version {found}, and this program reads up to version {supported}; \
         use the release that wrote it, or a later one"
    )]
    Version { found: u32, supported: u32 },
    #[error("it does not match its checksum")]
    Checksum,
    #[error("it is malformed at line {line}, column {column}")]
    Malformed { line: usize, column: usize },
    #[error("its field `{0}` is missing or invalid")]
    Field(&'static str),
    #[error("its content is invalid")]
    Content,
}

impl From<serde_json::Error> for FormatError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed {
            line: error.line(),
            column: error.column(),
        }
    }
}

/// Accepts the versions from 1 to `supported`.
pub fn check_version(found: u32, supported: u32) -> Result<(), FormatError> {
    if !(1..=supported).contains(&found) {
        return Err(FormatError::Version { found, supported });
    }
    Ok(())
}

/// The layout of a stored JSON format.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    version: u32,
    version_key: &'static str,
    /// The key of the checksummed content. Without one, the content's fields are at the top level.
    content_key: Option<&'static str>,
}

impl Envelope {
    /// `{"version": VERSION, FIELDS...}`. `version` is written, and is the highest that is read.
    pub const fn new(version: u32) -> Self {
        Self {
            version,
            version_key: "version",
            content_key: None,
        }
    }

    pub const fn with_version_key(self, version_key: &'static str) -> Self {
        Self {
            version_key,
            ..self
        }
    }

    /// `{"version": VERSION, "checksum": HEX, CONTENT_KEY: {FIELDS...}}`, where the checksum is the
    /// BLAKE3 hash of the content's bytes in the file.
    pub const fn with_checksum(self, content_key: &'static str) -> Self {
        Self {
            content_key: Some(content_key),
            ..self
        }
    }

    /// Compact JSON. Without a checksum, `content` must be a struct with no version field.
    pub fn encode(self, content: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        let (version_key, version) = (self.version_key, self.version);
        let Some(key) = self.content_key else {
            return serde_json::to_vec(&self.add_version(content));
        };
        let content = serde_json::to_string(content)?;
        let checksum = blake3::hash(content.as_bytes());
        let json =
            format!(r#"{{"{version_key}":{version},"checksum":"{checksum}","{key}":{content}}}"#);
        Ok(json.into_bytes())
    }

    /// Indented JSON. A checksummed format is always compact.
    pub fn encode_pretty(self, content: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        match self.content_key {
            None => serde_json::to_vec_pretty(&self.add_version(content)),
            Some(_) => self.encode(content),
        }
    }

    fn add_version(self, content: impl Serialize) -> impl Serialize {
        #[derive(Serialize)]
        struct Flattened<T> {
            #[serde(flatten)]
            version: BTreeMap<&'static str, u32>,
            #[serde(flatten)]
            content: T,
        }
        let version = [(self.version_key, self.version)].into();
        Flattened { version, content }
    }

    /// Checks the version, then the checksum, and then parses the content.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, FormatError> {
        let (_, fields) = self.parse_fields(bytes)?;
        let Some(key) = self.content_key else {
            return Ok(serde_json::from_slice(bytes)?);
        };
        let content = fields.get(key).ok_or(FormatError::Field(key))?.get();
        let expected = format!("\"{}\"", blake3::hash(content.as_bytes()));
        if fields.get("checksum").map(|checksum| checksum.get()) != Some(&expected) {
            return Err(FormatError::Checksum);
        }
        Ok(serde_json::from_str(content)?)
    }

    /// The checked version, for a format whose earlier versions have another layout.
    pub fn read_version(self, bytes: &[u8]) -> Result<u32, FormatError> {
        Ok(self.parse_fields(bytes)?.0)
    }

    fn parse_fields(self, bytes: &[u8]) -> Result<(u32, BTreeMap<String, &RawValue>), FormatError> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(bytes)?;
        let version = fields.get(self.version_key);
        let version = version.and_then(|version| version.get().parse().ok());
        let version = version.ok_or(FormatError::Field(self.version_key))?;
        check_version(version, self.version)?;
        Ok((version, fields))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const CHECKSUMMED: Envelope = Envelope::new(1).with_checksum("content");

    #[test]
    fn a_released_file_is_encoded_to_the_same_bytes() {
        let bytes = include_bytes!("../../../tests/fixtures/v1/finished/state/run.json");
        let content: Value = CHECKSUMMED.decode(bytes).unwrap();
        assert_eq!(CHECKSUMMED.encode(&content).unwrap(), bytes);
    }

    #[test]
    fn every_flipped_bit_is_detected() {
        let bytes = CHECKSUMMED.encode(&json!({"round": 12})).unwrap();
        for bit_index in 0..8 * bytes.len() {
            let mut corrupted = bytes.clone();
            corrupted[bit_index / 8] ^= 1 << (bit_index % 8);
            assert!(CHECKSUMMED.decode::<Value>(&corrupted).is_err());
        }
    }

    #[test]
    fn a_newer_version_is_reported_whatever_its_fields() {
        let envelope = Envelope::new(3).with_version_key("format");
        let bytes = envelope.encode(&json!({"a": 1})).unwrap();
        assert_eq!(bytes, br#"{"format":3,"a":1}"#);
        let older = Envelope::new(2).with_version_key("format");
        let (found, supported) = (3, 2);
        let expected = Err(FormatError::Version { found, supported });
        assert_eq!(older.decode::<Vec<u8>>(&bytes), expected);
    }
}
