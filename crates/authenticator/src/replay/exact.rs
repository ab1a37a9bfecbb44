//! Detects an exact replay of enrolled typing.

use std::collections::BTreeSet;

use fed_keystrokes::{Millis, Press};
use serde::{Deserialize, Serialize};

/// Presses per hash: too many times to brute-force, or to repeat by chance.
const MAX_RUN_LENGTH: usize = 12;

/// Hashes of runs of times. Keys are not hashed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReplayHashes(BTreeSet<u64>);

impl ReplayHashes {
    /// Hashes the runs at every offset, so that any 23 presses that were inserted are found.
    pub fn from_presses(presses: &[Press]) -> Self {
        let runs = presses.windows(get_run_length(presses));
        Self(runs.filter_map(hash_run).collect())
    }

    /// Adds the hashes of non-overlapping runs.
    pub fn insert(&mut self, presses: &[Press]) {
        let runs = presses.chunks_exact(get_run_length(presses));
        self.0.extend(runs.filter_map(hash_run));
    }

    pub fn has_overlap(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }
}

/// `None` for a low-entropy run, such as a tapped arrow key, which a user can repeat by hand. `run`
/// has 1 to [`MAX_RUN_LENGTH`] presses.
pub(super) fn hash_run(run: &[Press]) -> Option<u64> {
    if count_distinct(run.iter().filter_map(|p| p.hold.zip(p.flight))) * 2 < run.len() {
        return None;
    }
    let mut times = [[0; 2]; 2 * MAX_RUN_LENGTH];
    for (bytes, time) in times
        .iter_mut()
        .zip(run.iter().flat_map(|p| [p.flight, p.hold]))
    {
        *bytes = time.map_or(u16::MAX, Millis::get).to_le_bytes();
    }
    // The first flight depends on the press before the run.
    let digest = blake3::hash(times[1..2 * run.len()].as_flattened());
    // 48 bits, which survive tools that read JSON numbers as doubles.
    let mut hash = [0; 8];
    hash[..6].copy_from_slice(&digest.as_bytes()[..6]);
    Some(u64::from_le_bytes(hash))
}

fn get_run_length(presses: &[Press]) -> usize {
    presses.len().clamp(1, MAX_RUN_LENGTH)
}

/// Quadratic, but faster than a set for a run.
fn count_distinct<T: PartialEq>(items: impl Iterator<Item = T> + Clone) -> usize {
    let is_first = |(index, item): &(usize, T)| !items.clone().take(*index).any(|x| x == *item);
    items.clone().enumerate().filter(is_first).count()
}
