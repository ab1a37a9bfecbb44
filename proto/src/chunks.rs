//! Chunked transfers. A cancelled transfer can look like a complete one, so the receiver verifies
//! a declared length and digest.

use bytes::Bytes;
use fed_federation::{Digest, MalformedMessage};

use crate::limits::CHUNK_BYTES;

pub fn split_into_chunks(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len())
        .step_by(CHUNK_BYTES)
        .map(move |start| bytes.slice(start..bytes.len().min(start + CHUNK_BYTES)))
}

pub struct DigestVerifier {
    declared: Digest,
    hasher: blake3::Hasher,
}

impl DigestVerifier {
    pub fn new(declared: Digest) -> Self {
        Self {
            declared,
            hasher: blake3::Hasher::new(),
        }
    }

    /// Call before storing `chunk`. An empty chunk is rejected, so that every transfer terminates.
    pub fn add_chunk(&mut self, chunk: &[u8]) -> Result<(), MalformedMessage> {
        if chunk.is_empty() || self.hasher.count() + chunk.len() as u64 > self.declared.length {
            return Err(MalformedMessage(
                "a chunk is empty or exceeds the declared length".into(),
            ));
        }
        self.hasher.update(chunk);
        Ok(())
    }

    pub fn verify_digest(self) -> Result<(), MalformedMessage> {
        let (received, declared) = (self.hasher.count(), self.declared.length);
        if received < declared {
            return Err(MalformedMessage(format!(
                "truncated after {received} of {declared} bytes"
            )));
        }
        if self.hasher.finalize() != self.declared.hash {
            return Err(MalformedMessage(
                "the bytes do not match their digest".into(),
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_declared_bytes_are_accepted() {
        let blob = Bytes::from_iter((0..2 * CHUNK_BYTES + 7).map(|index| (index % 251) as u8));
        let verify_chunks = |chunks: &[&Bytes]| {
            let mut verifier = DigestVerifier::new(Digest::from_bytes(&blob));
            chunks
                .iter()
                .try_for_each(|chunk| verifier.add_chunk(chunk))?;
            verifier.verify_digest()
        };
        let chunks: Vec<Bytes> = split_into_chunks(blob.clone()).collect();
        let [first, second, last] = &chunks[..] else {
            panic!("expected three chunks")
        };
        verify_chunks(&[first, second, last]).unwrap();
        for (chunks, expected) in [
            (vec![first, second], "truncated"),
            (vec![second, first, last], "digest"),
            (vec![first, second, last, last], "declared length"),
            (vec![&Bytes::new()], "empty"),
        ] {
            let error = verify_chunks(&chunks).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
