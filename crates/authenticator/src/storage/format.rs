//! The profile file format: JSON with a format version and, from version 2, a checksum.

use std::path::Path;

use fed_biometrics::Embedding;
use fed_keystrokes::KeyConvention;
use fed_storage::{BinaryFormat, Envelope, FormatError};
use serde::Deserialize;

use crate::fixed_text::FixedTextReference;
use crate::free_text::FreeTextReference;
use crate::profile::ReferenceData;
use crate::replay::{ReplayHashes, Sketches};
use crate::{Error, Profile, Result};

const VERSION: u8 = 3;
const ENVELOPE: Envelope = Envelope::new(VERSION as u32).with_checksum("profile");
const BINARY_FORMAT: BinaryFormat = BinaryFormat::new(VERSION);

impl Profile {
    /// A versioned binary form for databases, which is smaller and faster to read than a file. It
    /// has no checksum, and is not encrypted.
    pub fn to_bytes(&self) -> Vec<u8> {
        BINARY_FORMAT.encode(self)
    }

    /// The inverse of [`Profile::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        let profile = Some(BINARY_FORMAT.decode(bytes)?).filter(Self::is_well_formed);
        profile.ok_or(FormatError::Content)
    }
}

/// Later versions have more fields, so they cannot be relabelled as version 1 to skip the checksum.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Version1File {
    #[serde(rename = "version")]
    _version: u32,
    profile: Version1Profile,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Version1Profile {
    #[serde(rename = "habits")]
    reference: Version1Reference,
    #[serde(rename = "seen")]
    replay_hashes: ReplayHashes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Version2Profile {
    #[serde(rename = "habits")]
    reference: Version1Reference,
    #[serde(rename = "seen")]
    replay_hashes: ReplayHashes,
    #[serde(default)]
    sketches: Sketches,
    key_convention: Option<KeyConvention>,
}

/// Also the reference data of version 2.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Version1Reference {
    FreeText {
        model: String,
        windows: Vec<Embedding>,
    },
    Phrase(FixedTextReference),
}

impl From<Version1Profile> for Version2Profile {
    fn from(profile: Version1Profile) -> Self {
        Self {
            reference: profile.reference,
            replay_hashes: profile.replay_hashes,
            sketches: Sketches::default(),
            key_convention: None,
        }
    }
}

impl From<Version2Profile> for Profile {
    fn from(profile: Version2Profile) -> Self {
        let reference = match profile.reference {
            Version1Reference::FreeText { model, windows } => {
                ReferenceData::FreeText(FreeTextReference::from_windows(model, windows))
            }
            Version1Reference::Phrase(phrase) => ReferenceData::Phrase(phrase),
        };
        Self {
            reference,
            replay_hashes: profile.replay_hashes,
            sketches: profile.sketches,
            adapted_sketches: Sketches::default(),
            key_convention: profile.key_convention,
        }
    }
}

pub(super) fn encode_profile(profile: &Profile) -> serde_json::Result<Vec<u8>> {
    ENVELOPE.encode(profile)
}

/// `path` is for error messages.
pub(super) fn decode_profile(bytes: &[u8], path: &Path) -> Result<Profile> {
    let convert_error = |error| match error {
        FormatError::Version { found, supported } => Error::Version {
            path: path.into(),
            found,
            supported,
        },
        FormatError::Checksum => Error::Checksum(path.into()),
        _ => Error::Damaged(path.into()),
    };
    let earlier: Version2Profile = match ENVELOPE.read_version(bytes).map_err(convert_error)? {
        1 => {
            let file = serde_json::from_slice::<Version1File>(bytes);
            file.map_err(|_| Error::Damaged(path.into()))?
                .profile
                .into()
        }
        2 => ENVELOPE.decode(bytes).map_err(convert_error)?,
        _ => return ENVELOPE.decode(bytes).map_err(convert_error),
    };
    Ok(earlier.into())
}

/// Whether a file that starts with `prefix` is a profile, possibly a damaged one.
pub(super) fn is_profile_prefix(prefix: &[u8]) -> bool {
    let prefix = String::from_utf8_lossy(prefix);
    prefix.starts_with('{') && prefix.contains(r#""profile""#) && prefix.contains(r#""habits""#)
}
