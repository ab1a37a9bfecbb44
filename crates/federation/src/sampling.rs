//! Client sampling.

use crate::names::ClientId;

/// Samples `cohort_size` of `available_clients` uniformly without replacement, or all of them if
/// there are fewer. The cohort is sorted by name.
///
/// `rng` draws one random rank for each client, and the lowest ranks are selected. If it is keyed
/// by the client, the absence of one client changes no other's rank.
pub fn sample_cohort(
    mut available_clients: Vec<ClientId>,
    cohort_size: usize,
    rng: impl FnMut(&ClientId) -> u64,
) -> Vec<ClientId> {
    available_clients.sort_by_cached_key(rng);
    available_clients.truncate(cohort_size);
    available_clients.sort();
    available_clients
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_client_is_sampled_equally_often() {
        let clients = ["a", "b", "c", "d", "e"].map(|name| ClientId::new(name).unwrap());
        let mut rng = StdRng::seed_from_u64(0);
        let cohorts = (0..2000).map(|_| sample_cohort(clients.to_vec(), 2, |_| rng.random()));
        let cohorts: Vec<_> = cohorts.collect();
        assert!(
            cohorts
                .iter()
                .all(|cohort| matches!(&cohort[..], [a, b] if a < b))
        );
        for client in &clients {
            let count = cohorts
                .iter()
                .filter(|cohort| cohort.contains(client))
                .count();
            assert!((720..880).contains(&count), "{client}: {count}");
        }
    }
}
