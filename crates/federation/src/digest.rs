use std::io;

use serde::{Deserialize, Serialize};

/// The content address of a blob: its BLAKE3 hash and its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub hash: [u8; 32],
    /// In bytes.
    pub length: u64,
}

impl Digest {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self {
            hash: blake3::hash(bytes).into(),
            length: bytes.len() as u64,
        }
    }

    pub fn from_values<T: bytemuck::Pod>(values: &[T]) -> Self {
        Self::from_bytes(bytemuck::cast_slice(values))
    }

    /// Reads the blob that has this digest from `reader`, and verifies it.
    pub fn read_values<T: bytemuck::Pod>(self, mut reader: impl io::Read) -> io::Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.count_bytes() / size_of::<T>()];
        reader.read_exact(bytemuck::cast_slice_mut(&mut values))?;
        match Self::from_values(&values) == self {
            true => Ok(values),
            false => Err(io::Error::other("it does not match its digest")),
        }
    }

    /// Whether `text` has the form of [`Self::to_hex`].
    pub fn is_hex(text: &str) -> bool {
        blake3::Hash::from_hex(text).is_ok()
    }

    pub fn count_bytes(&self) -> usize {
        self.length as usize
    }

    pub fn to_hex(&self) -> String {
        blake3::Hash::from_bytes(self.hash).to_string()
    }
}
