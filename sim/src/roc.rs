//! ROC operating points. All comparison scores are sorted once, so that the error rates are cheap
//! to recompute for each bootstrap weighting of the users.

use fed_biometrics::{ScoreTable, find_equal_error_rate};

/// The false accept rates at which a DET curve is sampled.
pub fn get_det_grid() -> impl Iterator<Item = f64> {
    (0..=60).map(|step| 10f64.powf(f64::from(step) / 15.0 - 4.0))
}

struct Attempt {
    score: f32,
    true_user: u32,
    claimed_user: u32,
}

pub struct RocCurve {
    /// Highest score first.
    attempts: Vec<Attempt>,
    /// The number of test samples of each user.
    sample_counts: Vec<f64>,
}

impl RocCurve {
    pub fn new(table: &ScoreTable) -> Self {
        let (mut attempts, mut sample_counts) = (Vec::new(), vec![0.0; table.user_count]);
        for (row, &true_user) in table
            .scores
            .chunks(table.user_count)
            .zip(&table.true_labels)
        {
            sample_counts[true_user] += 1.0;
            attempts.extend((0..).zip(row).map(|(claimed_user, &score)| Attempt {
                score,
                true_user: true_user as u32,
                claimed_user,
            }));
        }
        attempts.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
        Self {
            attempts,
            sample_counts,
        }
    }

    /// Returns (FAR, FRR) as the threshold falls past each score. The weight of an impostor attempt
    /// is the product of its two users' weights.
    fn compute_operating_points(&self, weights: &[f64]) -> impl Iterator<Item = (f64, f64)> {
        let total_weight: f64 = weights.iter().sum();
        let users = || weights.iter().zip(&self.sample_counts);
        let genuine: f64 = users().map(|(weight, count)| weight * count).sum();
        let impostor: f64 = users()
            .map(|(weight, count)| weight * count * (total_weight - weight))
            .sum();
        let (mut accepted, mut rejected) = (0.0, genuine);
        self.attempts
            .chunk_by(|a, b| a.score == b.score)
            .map(move |tied| {
                for &Attempt {
                    true_user,
                    claimed_user,
                    ..
                } in tied
                {
                    match true_user == claimed_user {
                        true => rejected -= weights[true_user as usize],
                        false => {
                            accepted += weights[true_user as usize] * weights[claimed_user as usize]
                        }
                    }
                }
                (accepted / impostor, rejected / genuine)
            })
    }

    /// At least two users must have a positive weight.
    pub fn compute_eer(&self, weights: &[f64]) -> f64 {
        find_equal_error_rate(self.compute_operating_points(weights))
    }

    /// Returns the lowest FRR at each FAR of [`get_det_grid`].
    pub fn compute_det_curve(&self) -> Vec<f64> {
        let weights = vec![1.0; self.sample_counts.len()];
        let (mut points, mut min_frr) = (self.compute_operating_points(&weights).peekable(), 1.0);
        let find_min_frr = |max_far| {
            while let Some((_, frr)) = points.next_if(|&(far, _)| far <= max_far) {
                min_frr = frr;
            }
            min_frr
        };
        get_det_grid().map(find_min_frr).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_weights_apply_to_genuine_and_impostor_attempts() {
        // Users 0 and 1 are separable. User 2 scores highest as the others, and lowest as itself.
        let scores = vec![5.0, 1.0, 1.0, 1.0, 5.0, 1.0, 9.0, 9.0, 0.0];
        let roc = RocCurve::new(&ScoreTable {
            user_count: 3,
            true_labels: vec![0, 1, 2],
            scores,
        });
        assert_eq!(roc.compute_eer(&[1.0, 2.0, 0.0]), 0.0);
        assert!((roc.compute_eer(&[1.0, 1.0, 1.0]) - 1.0 / 3.0).abs() < 1e-12);
        assert!((roc.compute_eer(&[1.0, 0.0, 2.0]) - 7.0 / 12.0).abs() < 1e-12);
        let curve = roc.compute_det_curve();
        assert_eq!([curve[0], curve[55], curve[60]], [1.0, 1.0 / 3.0, 0.0]);
    }
}
