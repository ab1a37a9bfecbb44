//! Bootstrap confidence intervals of the metrics, by resampling users.

use fed_biometrics::{RecognitionMetrics, ScoreTable, compute_equal_error_rate};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::roc::RocCurve;

pub const RESAMPLE_COUNT: usize = 1000;

/// Returns the metrics in the order of [`fed_report::METRIC_DEFINITIONS`].
pub fn metrics_to_array(metrics: &RecognitionMetrics) -> [f64; 4] {
    [
        metrics.accuracy,
        metrics.eer_closed,
        metrics.eer,
        metrics.eer_per_user,
    ]
}

/// Returns the four metrics for each resample of the users. Every method and seed gets the same resamples.
/// The models are not retrained, and accuracy is still among all enrolled users.
pub fn resample_metrics(table: &ScoreTable) -> Vec<[f32; 4]> {
    let roc_curves = [RocCurve::new(&table.to_closed_set()), RocCurve::new(table)];
    let users: Vec<UserMetrics> = (0..table.user_count)
        .into_par_iter()
        .map(|user| UserMetrics::compute(table, user))
        .collect();
    let compute_metrics = |resample: usize| {
        let weights = draw_user_weights(table.user_count, resample as u64);
        let weighted_sum = |value: fn(&UserMetrics) -> f64| -> f64 {
            users
                .iter()
                .zip(&weights)
                .map(|(user, weight)| value(user) * weight)
                .sum()
        };
        let accuracy =
            weighted_sum(|user| user.correct_count) / weighted_sum(|user| user.sample_count);
        let [closed, open] = roc_curves.each_ref().map(|roc| roc.compute_eer(&weights));
        [
            accuracy,
            closed,
            open,
            weighted_sum(|user| user.eer) / table.user_count as f64,
        ]
        .map(|value| value as f32)
    };
    (0..RESAMPLE_COUNT)
        .into_par_iter()
        .map(compute_metrics)
        .collect()
}

/// Returns the 2.5th and 97.5th percentile.
pub fn compute_percentile_interval(mut values: Vec<f64>) -> [f64; 2] {
    values.sort_by(f64::total_cmp);
    let tail = values.len() / 40;
    [values[tail], values[values.len() - 1 - tail]]
}

/// Returns each user's multiplicity in a resample. A single user has no impostors, so that case is redrawn.
fn draw_user_weights(users: usize, seed: u64) -> Vec<f64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    loop {
        let mut counts = vec![0.0; users];
        (0..users).for_each(|_| counts[rng.random_range(0..users)] += 1.0);
        if !counts.contains(&(users as f64)) {
            return counts;
        }
    }
}

struct UserMetrics {
    sample_count: f64,
    correct_count: f64,
    eer: f64,
}

impl UserMetrics {
    fn compute(table: &ScoreTable, user: usize) -> Self {
        let (mut genuine, mut impostor, mut correct_count) = (Vec::new(), Vec::new(), 0.0);
        for (row, &label) in table
            .scores
            .chunks(table.user_count)
            .zip(&table.true_labels)
        {
            if label == user {
                genuine.push(row[user]);
                correct_count +=
                    f64::from(row.iter().filter(|&&score| score >= row[user]).count() == 1);
            } else {
                impostor.push(row[user]);
            }
        }
        Self {
            sample_count: genuine.len() as f64,
            correct_count,
            eer: compute_equal_error_rate(&mut genuine, &mut impostor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds scores of eight samples per user, with a genuine score offset that varies by user.
    fn build_table(users: usize) -> ScoreTable {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let truth: Vec<usize> = (0..users * 8).map(|sample| sample / 8).collect();
        let attempts = truth
            .iter()
            .flat_map(|&label| (0..users).map(move |user| (label, user)));
        let get_offset = |(label, user)| {
            if label == user {
                0.5 + 0.25 * (user % 3) as f32
            } else {
                0.0
            }
        };
        let scores = attempts
            .map(|attempt| get_offset(attempt) + rng.random::<f32>())
            .collect();
        ScoreTable {
            user_count: users,
            true_labels: truth,
            scores,
        }
    }

    #[test]
    fn intervals_contain_the_estimate_and_narrow_with_more_users() {
        let widths = [9, 36].map(|users| {
            let (table, resamples) = (build_table(users), resample_metrics(&build_table(users)));
            let metrics = metrics_to_array(&table.compute_metrics());
            let unweighted = RocCurve::new(&table).compute_eer(&vec![1.0; users]);
            assert!(
                (unweighted - metrics[2]).abs() < 1e-9,
                "{unweighted} for {metrics:?}"
            );
            [0, 1, 2, 3].map(|index| {
                let [low, high] = compute_percentile_interval(
                    resamples
                        .iter()
                        .map(|values| values[index].into())
                        .collect(),
                );
                assert!(
                    low < metrics[index] && metrics[index] < high,
                    "{index}: {low} to {high} for {metrics:?}"
                );
                high - low
            })
        });
        assert!(
            (0..4).all(|index| widths[1][index] < 0.75 * widths[0][index]),
            "{widths:?}"
        );
    }
}
