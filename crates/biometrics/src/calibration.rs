//! Calibrates scores to log likelihood ratios.

use crate::metrics::ScoreTable;

/// Returns the slope and intercept of a logistic regression, fitted by Newton's method, in which
/// genuine and impostor trials have equal total weight.
pub fn fit_calibration(table: &ScoreTable) -> [f32; 2] {
    // Keeps the slope finite when the two kinds of trial do not overlap.
    const RIDGE: f64 = 1e-3;
    let weights = [
        1.0 / (table.scores.len() - table.true_labels.len()) as f64,
        1.0 / table.true_labels.len() as f64,
    ];
    let (mut slope, mut intercept) = (0.0, 0.0);
    for _ in 0..25 {
        let (mut gradient, mut hessian) = ([RIDGE * slope, RIDGE * intercept], [RIDGE, 0.0, RIDGE]);
        for (row, &truth) in table
            .scores
            .chunks(table.user_count)
            .zip(&table.true_labels)
        {
            for (user, &score) in row.iter().enumerate() {
                let (score, label) = (f64::from(score), u8::from(user == truth));
                let (probability, weight) = (
                    1.0 / (1.0 + f64::exp(-slope * score - intercept)),
                    weights[usize::from(label)],
                );
                let (error, weighted_variance) = (
                    weight * (probability - f64::from(label)),
                    weight * probability * (1.0 - probability),
                );
                gradient = [gradient[0] + error * score, gradient[1] + error];
                hessian = [
                    hessian[0] + weighted_variance * score * score,
                    hessian[1] + weighted_variance * score,
                    hessian[2] + weighted_variance,
                ];
            }
        }
        let determinant = hessian[0] * hessian[2] - hessian[1] * hessian[1];
        slope -= (hessian[2] * gradient[0] - hessian[1] * gradient[1]) / determinant;
        intercept -= (hessian[0] * gradient[1] - hessian[1] * gradient[0]) / determinant;
    }
    [slope as f32, intercept as f32]
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn recovers_the_log_likelihood_ratio_of_two_normal_distributions() {
        // For N(3, 1) against N(1, 1), the log likelihood ratio is 2x - 4.
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let scores = [3.0, 1.0, 1.0].into_iter().cycle().take(30_000);
        let scores = scores
            .map(|mean| mean + rng.sample::<f32, _>(rand_distr::StandardNormal))
            .collect();
        let [slope, intercept] = fit_calibration(&ScoreTable {
            user_count: 3,
            true_labels: vec![0; 10_000],
            scores,
        });
        assert!(
            (slope - 2.0).abs() < 0.15 && (intercept + 4.0).abs() < 0.3,
            "{slope} {intercept}"
        );
    }
}
