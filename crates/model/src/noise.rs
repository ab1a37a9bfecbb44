//! The noise that hides one client's contribution in the difference of two sums.
//!
//! Its key derives from the client's data, so a repeated run reproduces it bit for bit, and nobody
//! without that data can subtract it.

use fed_keystrokes::{Corpus, Millis};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha12Rng;
use rand_distr::StandardNormal;

/// The norm of the noise in a round's sum, as a multiple of the norm of one delta.
const DELTA_NOISE_MULTIPLIER: f64 = 4.0;

/// The number of consecutive weights that share one noise scale.
const DELTA_BLOCK_LEN: usize = 1024;

/// A secret key derived from a client's data.
#[derive(Clone, Copy)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    /// Hashes every key and time of `corpus`, and no user name.
    pub fn from_corpus(corpus: &Corpus) -> Self {
        let encode_time = |time: Option<Millis>| time.map_or(u16::MAX, Millis::get).to_le_bytes();
        let mut hasher = blake3::Hasher::new_derive_key("keystroke-federation typing key 1");
        for user in &corpus.users {
            hasher.update(&(user.samples.len() as u64).to_le_bytes());
            for sample in &user.samples {
                let mut bytes = Vec::from((sample.presses.len() as u64).to_le_bytes());
                for press in &sample.presses {
                    bytes.push(press.key.0);
                    bytes.extend([press.hold, press.flight].map(encode_time).as_flattened());
                }
                hasher.update(&bytes);
            }
        }
        Self(hasher.finalize().into())
    }

    /// An independent key for each `context`.
    pub fn derive_key(&self, context: &[u8]) -> Self {
        Self(blake3::keyed_hash(&self.0, context).into())
    }

    /// An independent number for each `purpose`. It discloses nothing of the key.
    pub fn derive_seed(&self, purpose: &str) -> u64 {
        self.create_rng(purpose).random()
    }

    pub fn create_rng(&self, purpose: &str) -> ChaCha12Rng {
        ChaCha12Rng::from_seed(self.derive_key(purpose.as_bytes()).0)
    }
}

/// Adds one client's part of the noise of a sum that has at least `min_survivors` deltas.
///
/// The scale follows each block's root mean square, so that every layer has the same SNR.
/// Weights that training left unchanged, such as unused table rows, stay unchanged.
pub fn add_delta_noise(delta: &mut [f32], key: &SecretKey, min_survivors: usize) {
    let mut rng = key.create_rng("delta noise");
    for block in delta.chunks_mut(DELTA_BLOCK_LEN) {
        let changed_count = block.iter().filter(|&&value| value != 0.0).count();
        let square_sum: f64 = block.iter().map(|&value| f64::from(value).powi(2)).sum();
        let variance = square_sum / (changed_count * min_survivors).max(1) as f64;
        let noise_std = (DELTA_NOISE_MULTIPLIER * variance.sqrt()) as f32;
        for value in block {
            let noise = noise_std * rng.sample::<f32, _>(StandardNormal);
            if *value != 0.0 {
                *value += noise;
            }
        }
    }
}
