//! Authenticated encryption of stored data.
//!
//! A sealed message is `version (1 byte) | salt (24) | ciphertext | tag (16)`. HKDF-SHA256 derives
//! an AES-256-GCM key for each message from its random salt. Random nonces under one key would be
//! safe for only 2^32 messages, which a busy service writes in weeks.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::{hkdf, hmac};

use crate::secret::{generate_random_bytes, generate_secret, read_or_create_secret};

const FORMAT_VERSION: u8 = 1;
const SALT_BYTES: usize = 24;
const HEADER_BYTES: usize = 1 + SALT_BYTES;
const MIN_SECRET_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum StorageKeyError {
    #[error(
        "the storage key has {0} characters, need at least {MIN_SECRET_BYTES}; \
         generate one with: openssl rand -hex 32"
    )]
    TooShort(usize),
    #[error("cannot read or create the storage key file {}", path.display())]
    File { path: PathBuf, source: io::Error },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecryptionError {
    #[error(
        "it has encryption version {0}, and this program reads version {FORMAT_VERSION}; \
         use the release that wrote it, or a later one"
    )]
    Version(u8),
    #[error("it was encrypted with another key, or it is corrupt")]
    Authentication,
}

#[derive(Clone)]
pub struct StorageKey {
    master_key: hkdf::Prk,
}

impl fmt::Debug for StorageKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("StorageKey(..)")
    }
}

impl StorageKey {
    /// A key that cannot be stored. For one that can, parse [`generate_secret`]'s text.
    pub fn generate() -> Self {
        Self::derive_from(&generate_secret())
    }

    /// `secret` is random text in any encoding; surrounding white space is ignored. It is not
    /// stretched, so a password is no substitute.
    pub fn parse(secret: &str) -> Result<Self, StorageKeyError> {
        let secret = secret.trim();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(StorageKeyError::TooShort(secret.chars().count()));
        }
        Ok(Self::derive_from(secret))
    }

    /// Reads the key in `path`, which is first created with mode 0600 if it does not exist.
    pub fn load_or_create(path: &Path) -> Result<Self, StorageKeyError> {
        let secret = read_or_create_secret(path).map_err(|source| StorageKeyError::File {
            path: path.into(),
            source,
        })?;
        Self::parse(&secret)
    }

    fn derive_from(secret: &str) -> Self {
        let salt = hkdf::Salt::new(hkdf::HKDF_SHA256, b"keystroke-federation storage key");
        let master_key = salt.extract(secret.as_bytes());
        Self { master_key }
    }

    /// `associated_data` names the message's purpose and owner. It is authenticated and not
    /// stored, so a message that is moved to another row or file does not open.
    pub fn seal(&self, plaintext: &[u8], associated_data: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::with_capacity(HEADER_BYTES + plaintext.len() + AES_256_GCM.tag_len());
        sealed.push(FORMAT_VERSION);
        sealed.extend(generate_random_bytes::<SALT_BYTES>());
        sealed.extend(plaintext);
        let (header, body) = sealed.split_at_mut(HEADER_BYTES);
        let (key, nonce) = self.derive_message_key(header);
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(associated_data), body);
        sealed.extend(tag.expect("a message is under 64 GiB").as_ref());
        sealed
    }

    pub fn open(&self, sealed: &[u8], associated_data: &[u8]) -> Result<Vec<u8>, DecryptionError> {
        let parts = sealed.split_at_checked(HEADER_BYTES);
        let (header, body) = parts.ok_or(DecryptionError::Authentication)?;
        if header[0] != FORMAT_VERSION {
            return Err(DecryptionError::Version(header[0]));
        }
        let (key, nonce) = self.derive_message_key(header);
        let mut plaintext = body.to_vec();
        let opened = key.open_in_place(nonce, Aad::from(associated_data), &mut plaintext);
        let length = opened.map_err(|_| DecryptionError::Authentication)?.len();
        plaintext.truncate(length);
        Ok(plaintext)
    }

    /// HMAC-SHA256 of `data` under a key derived for `purpose`: an index that does not reveal `data`.
    pub fn compute_digest(&self, purpose: &str, data: &[u8]) -> [u8; 32] {
        let key: hmac::Key = self.expand(&[b"digest", purpose.as_bytes()], hmac::HMAC_SHA256);
        let mut digest = [0; 32];
        digest.copy_from_slice(hmac::sign(&key, data).as_ref());
        digest
    }

    fn derive_message_key(&self, header: &[u8]) -> (LessSafeKey, Nonce) {
        let key = LessSafeKey::new(self.expand(&[b"message", header], &AES_256_GCM));
        // The key encrypts one message, so a constant nonce is unique.
        (key, Nonce::assume_unique_for_key([0; NONCE_LEN]))
    }

    fn expand<Kind, Key>(&self, info: &[&[u8]], kind: Kind) -> Key
    where
        Kind: hkdf::KeyType,
        Key: for<'a> From<hkdf::Okm<'a, Kind>>,
    {
        let output = self.master_key.expand(info, kind);
        output.expect("32 bytes are within HKDF's limit").into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_opens_only_with_its_key_and_associated_data() {
        let key = StorageKey::generate();
        let sealed = key.seal(b"template", b"ana");
        assert_eq!(key.open(&sealed, b"ana").unwrap(), b"template");
        assert_ne!(sealed, key.seal(b"template", b"ana"));
        let expected = Err(DecryptionError::Authentication);
        assert_eq!(key.open(&sealed, b"ben"), expected);
        assert_eq!(StorageKey::generate().open(&sealed, b"ana"), expected);
    }

    #[test]
    fn every_flipped_bit_and_every_truncation_is_detected() {
        let key = StorageKey::generate();
        let sealed = key.seal(b"template", b"");
        for bit_index in 0..8 * sealed.len() {
            let mut corrupted = sealed.clone();
            corrupted[bit_index / 8] ^= 1 << (bit_index % 8);
            assert!(key.open(&corrupted, b"").is_err());
            assert!(key.open(&sealed[..bit_index / 8], b"").is_err());
        }
    }

    #[test]
    fn a_secret_ignores_surrounding_white_space_and_has_a_minimum_length() {
        let compute_digest = |secret, purpose| {
            let key = StorageKey::parse(secret).unwrap();
            key.compute_digest(purpose, b"ana")
        };
        let digest = compute_digest("0123456789abcdef", "user");
        assert_eq!(compute_digest(" 0123456789abcdef\r\n", "user"), digest);
        assert_ne!(compute_digest("0123456789abcdef", "stream"), digest);
        assert!(StorageKey::parse("0123456789abcde").is_err());
    }
}
