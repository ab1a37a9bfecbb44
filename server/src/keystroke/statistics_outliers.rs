//! Finds the group whose sum of population statistics an attacker has skewed. Under masks, one
//! client can move its group's mean anywhere, and no other group's.

use fed_federation::aggregator::MIN_GROUP_COUNT;
use fed_federation::server::GroupSum;

/// Each group's sum has its own noise, so smaller groups would cost too much accuracy.
const MIN_GROUP_SIZE: usize = 30;

/// Honest groups differ mostly by their noise, whose squared norm varies by about 5%.
const MAX_DISTANCE_RATIO: f64 = 1.25;

/// A group is compared with this many groups on each side, so that the time stays linear.
const COMPARISON_RADIUS: usize = 4;

/// The fewest groups in which `client_count` clients sum their statistics.
pub fn count_min_groups(client_count: usize) -> usize {
    if client_count >= MIN_GROUP_COUNT * MIN_GROUP_SIZE {
        MIN_GROUP_COUNT
    } else {
        1
    }
}

/// The indices of the `groups` that are much further from their nearest neighbour than the median
/// group is. They are fewer than half.
pub fn find_outlier_groups(groups: &[GroupSum<'_>]) -> Vec<usize> {
    if groups.len() < MIN_GROUP_COUNT {
        return Vec::new();
    }
    let mut distances = vec![f64::INFINITY; groups.len()];
    for (second, group) in groups.iter().enumerate() {
        let earlier_groups = groups[..second].iter().enumerate();
        for (first, other) in earlier_groups.rev().take(COMPARISON_RADIUS) {
            let distance = compute_distance(other, group);
            for index in [first, second] {
                distances[index] = distances[index].min(distance);
            }
        }
    }
    let mut sorted = distances.clone();
    sorted.sort_by(f64::total_cmp);
    let max_distance = MAX_DISTANCE_RATIO * sorted[sorted.len() / 2];
    (0..groups.len())
        .filter(|&index| distances[index] > max_distance)
        .collect()
}

/// The squared distance of two groups' means, in units of the variance of their noise.
fn compute_distance(first: &GroupSum<'_>, second: &GroupSum<'_>) -> f64 {
    let compute_variance =
        |group: &GroupSum<'_>| 1.0 / (group.sum.get_client_count() * group.min_survivors) as f64;
    let pairs = first.sum.iter_means().zip(second.sum.iter_means());
    pairs
        .map(|(first, second)| (first - second).powi(2))
        .sum::<f64>()
        / (compute_variance(first) + compute_variance(second))
}

#[cfg(test)]
mod tests {
    use fed_biometrics::{STATISTICS_NORM_BOUND, add_statistics_noise, count_statistics};
    use fed_secagg::{Encoding, SumAccumulator, UnmaskedSum};
    use rand::prelude::*;

    use super::*;

    const WIDTH: usize = 192;
    const MIN_SURVIVORS: usize = 22;

    /// The sum of `client_count` clients' noise, with their mean moved by `shift` on one axis.
    fn build_sum(client_count: usize, shift: f32, rng: &mut StdRng) -> UnmaskedSum {
        let len = count_statistics(WIDTH);
        let encoding =
            Encoding::with_equal_weights(len, client_count, STATISTICS_NORM_BOUND, &[]).unwrap();
        let mut sum = SumAccumulator::new(&encoding);
        for _ in 0..client_count {
            let mut values = vec![0.0; len];
            values[0] = shift;
            add_statistics_noise(&mut values, WIDTH, MIN_SURVIVORS, rng);
            sum.add_upload(&encoding.encode_upload(&values, 1, &[], 0).unwrap())
                .unwrap();
        }
        sum.decode_sum().unwrap()
    }

    #[test]
    fn a_shifted_group_is_an_outlier_and_a_group_with_dropouts_is_not() {
        let rng = &mut StdRng::seed_from_u64(0);
        let sums = [(33, 0.0), (33, 0.0), (22, 0.0), (33, 0.8)]
            .map(|(count, shift)| build_sum(count, shift, rng));
        let find_outliers = |indices: &[usize]| {
            let groups = indices.iter().map(|&index| GroupSum {
                sum: &sums[index],
                min_survivors: MIN_SURVIVORS,
            });
            find_outlier_groups(&Vec::from_iter(groups))
        };
        assert!(find_outliers(&[0, 1, 2]).is_empty());
        assert_eq!(find_outliers(&[0, 3, 1]), [1]);
        assert!(find_outliers(&[0, 3]).is_empty());
    }
}
