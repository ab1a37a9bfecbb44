//! The independent random streams of one seed.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Stream 0 assigns the samples to the clients.
#[derive(Clone, Copy)]
pub enum Stream {
    Holdout = 1,
    UserLimit,
    Attackers,
    Impostor,
    Availability,
    AttackBatches,
}

pub fn create_rng(seed: u64, stream: Stream) -> ChaCha8Rng {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(stream as u64);
    rng
}
