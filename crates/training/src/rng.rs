//! The random numbers of a training step.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Each step has an independent stream, so a resumed run equals an uninterrupted one.
pub fn create_step_rng(seed: u64, step: usize) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(step as u64 + 1);
    rng
}
