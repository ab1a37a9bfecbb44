//! Seeded mutation of bytes, for the fuzz tests. `FUZZ_CASES` sets the case count.

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

pub fn iter_seeded_rngs() -> impl Iterator<Item = ChaCha8Rng> {
    let cases = std::env::var("FUZZ_CASES").map_or(400, |cases| cases.parse().unwrap());
    (0..cases).map(ChaCha8Rng::seed_from_u64)
}

pub fn mutate_bytes(bytes: &mut Vec<u8>, rng: &mut impl Rng) {
    let at = rng.random_range(0..=bytes.len());
    match rng.random_range(0..5) {
        0 => bytes.truncate(at),
        1 => bytes.extend_from_within(at..),
        2 => bytes[at..].fill(*[0, 0xff].choose(rng).unwrap()),
        _ if at < bytes.len() => bytes[at] ^= 1 << rng.random_range(0..8),
        _ => bytes.push(rng.random()),
    }
}
