//! Masks: seeds expanded with AES-128 in counter mode, and added to an upload.

use aes::cipher::{KeyIvInit, StreamCipher};

use crate::packed;

pub(crate) type Seed = [u8; 16];

/// All masks are applied to one chunk while it is in the L1 cache.
const CHUNK_LEN: usize = 8192;

/// A pseudo-random generator.
pub(crate) struct Prg(ctr::Ctr64LE<aes::Aes128Enc>);

impl Prg {
    pub fn new(seed: Seed) -> Self {
        // A seed serves one stream, so the counter can start at zero.
        Self(KeyIvInit::new(&seed.into(), &[0; 16].into()))
    }

    pub fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.write_keystream(bytes);
    }
}

/// A mask, and whether it is added or subtracted.
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    pub seed: Seed,
    pub is_added: bool,
}

impl Mask {
    pub fn to_inverse(self) -> Self {
        Self {
            is_added: !self.is_added,
            ..self
        }
    }
}

pub(crate) fn apply_masks(masks: &[Mask], integer: &mut [u8]) {
    let mut streams: Vec<_> = masks
        .iter()
        .map(|mask| (Prg::new(mask.seed), mask.is_added, false))
        .collect();
    let mut term = [0; CHUNK_LEN];
    for chunk in integer.chunks_mut(CHUNK_LEN) {
        let term = &mut term[..chunk.len()];
        for (stream, is_added, carry) in &mut streams {
            stream.fill_bytes(term);
            *carry = if *is_added {
                packed::add_limbs(chunk, term, *carry)
            } else {
                packed::subtract_limbs(chunk, term, *carry)
            };
        }
    }
}
