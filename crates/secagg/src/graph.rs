//! The communication graphs: Harary graphs over the ring of clients, as in Bell et al. (2020).
//!
//! A mask costs a pass over the whole vector and a share costs a few bytes, so a client has few
//! masking neighbors and many share holders. In a small cohort both graphs are complete.

use crate::{Error, Phase, Result};

/// In a cohort of two, each client could subtract its own input from the sum.
pub const MIN_COHORT_SIZE: usize = 3;
pub const MAX_COHORT_SIZE: usize = 16_384;

/// The minimum number of survivors for unmasking: a third of the cohort may drop out.
pub fn compute_quorum(cohort_size: usize) -> usize {
    (cohort_size - cohort_size / 3).max(MIN_COHORT_SIZE)
}

/// The number of share holders on each side of a client. If a third of a large cohort drops out at
/// random, a client loses the majority of its 193 holders with a probability below 1e-6.
const SHARE_RADIUS: usize = 96;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Graph {
    size: usize,
    mask_radius: usize,
}

impl Graph {
    pub fn new(size: usize) -> Self {
        let mask_radius = size.next_power_of_two().ilog2() as usize + 2;
        Self { size, mask_radius }
    }

    fn is_complete(self) -> bool {
        self.size <= 2 * SHARE_RADIUS + 1
    }

    /// The holders of `owner`'s shares, itself included, in order of share index.
    pub fn iter_holders(self, owner: usize) -> impl Iterator<Item = usize> {
        let count = self.size.min(2 * SHARE_RADIUS + 1);
        let first = self.get_first_holder(owner);
        (0..count).map(move |share_index| (first + share_index) % self.size)
    }

    /// The index of `holder`'s share of `owner`'s secrets, if it has one.
    pub fn get_share_index(self, owner: usize, holder: usize) -> Option<usize> {
        let share_index = (holder + self.size - self.get_first_holder(owner)) % self.size;
        (holder < self.size && share_index <= 2 * SHARE_RADIUS).then_some(share_index)
    }

    fn get_first_holder(self, owner: usize) -> usize {
        if self.is_complete() {
            return 0;
        }
        (owner + self.size - SHARE_RADIUS) % self.size
    }

    /// The reconstruction threshold. It is a majority of the holders, each of which reveals one
    /// kind of share, so at most one of a client's two secrets is reconstructed.
    pub fn get_threshold(self) -> usize {
        if self.is_complete() {
            return compute_quorum(self.size);
        }
        SHARE_RADIUS + 1
    }

    pub fn has_pairwise_mask(self, a: usize, b: usize) -> bool {
        let distance = a.abs_diff(b);
        distance > 0 && distance.min(self.size - distance) <= self.mask_radius
    }

    /// Checks that `survivors` are a quorum, and that their masking graph is connected.
    pub fn check_survivors(self, survivors: &[bool]) -> Result<()> {
        let client_indices: Vec<_> = (0..self.size)
            .filter(|&client_index| survivors[client_index])
            .collect();
        check_client_count(
            Phase::Upload,
            client_indices.len(),
            compute_quorum(self.size),
        )?;
        // A ring with one gap is still connected.
        let next = client_indices.iter().cycle().skip(1);
        let gaps = client_indices.iter().zip(next);
        let cuts = gaps.filter(|&(a, b)| (b + self.size - a) % self.size > self.mask_radius);
        if cuts.count() > 1 {
            return Err(Error::Disconnected);
        }
        Ok(())
    }
}

pub(crate) fn check_client_count(phase: Phase, remaining: usize, required: usize) -> Result<()> {
    if remaining >= required {
        return Ok(());
    }
    Err(Error::TooFewClients {
        phase,
        remaining,
        required,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn share_graph_is_symmetric_and_contains_the_masking_graph() {
        for size in [3, 10, 193, 194, 400] {
            let graph = Graph::new(size);
            for a in 0..size {
                assert!(2 * graph.get_threshold() > graph.iter_holders(a).count());
                for (share_index, b) in graph.iter_holders(a).enumerate() {
                    assert_eq!(graph.get_share_index(a, b), Some(share_index));
                    assert!(graph.get_share_index(b, a).is_some());
                }
                let mut neighbors = (0..size).filter(|&b| graph.has_pairwise_mask(a, b));
                assert!(neighbors.all(|b| graph.get_share_index(a, b).is_some()));
            }
        }
    }

    #[test]
    fn masking_degree_is_logarithmic_in_the_cohort_size() {
        let list_neighbors =
            |size| (0..size).filter(move |&b| Graph::new(size).has_pairwise_mask(0, b));
        let counts = [10, 100, 1000].map(|size| list_neighbors(size).count());
        assert_eq!(counts, [9, 18, 24]);
    }

    #[test]
    fn disconnected_survivors_are_rejected() {
        let graph = Graph::new(100);
        let mut survivors = [true; 100];
        survivors[..9].fill(false);
        survivors[50..58].fill(false);
        graph.check_survivors(&survivors).unwrap();
        survivors[58] = false;
        let result = graph.check_survivors(&survivors);
        assert!(matches!(result, Err(Error::Disconnected)));
    }
}
