//! Draws the clients' shares of the samples from a symmetric Dirichlet distribution.

use rand::Rng;
use rand::distr::weighted::WeightedIndex;
use rand::distr::{Distribution, Open01};
use rand_distr::Gamma;

use crate::error::Error;

/// Draws shares from `Dirichlet(alpha)` over `client_count` clients, and then the client of each of
/// `sample_count` samples from those shares.
pub(super) fn draw_assignments(
    sample_count: usize,
    client_count: usize,
    alpha: f64,
    rng: &mut impl Rng,
) -> Result<Vec<usize>, Error> {
    const INVALID_ALPHA: Error = Error::Partition("dirichlet_alpha must be positive and finite");
    let gamma = Gamma::new(alpha + 1.0, 1.0).ok().filter(|_| alpha > 0.0);
    let gamma = gamma.ok_or(INVALID_ALPHA)?;
    // Gamma(alpha) is Gamma(alpha + 1) * U^(1 / alpha), which underflows for a small alpha.
    let log_weights = Vec::from_iter(
        (0..client_count)
            .map(|_| gamma.sample(rng).ln() + rng.sample::<f64, _>(Open01).ln() / alpha),
    );
    let max_log_weight = log_weights.iter().copied().fold(f64::MIN, f64::max);
    let weights = log_weights
        .iter()
        .map(|value| (value - max_log_weight).exp());
    let shares = WeightedIndex::new(weights).map_err(|_| INVALID_ALPHA)?;
    Ok(shares.sample_iter(rng).take(sample_count).collect())
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// A Dirichlet-multinomial count has mean `n p` and variance `n p (1 - p) (n + K a) / (1 + K a)`.
    #[test]
    fn counts_have_the_moments_of_the_dirichlet_multinomial() {
        let (sample_count, client_count, draw_count) = (50, 5, 8000);
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        for alpha in [0.001, 0.1, 1.0, 100.0] {
            let counts = Vec::from_iter((0..draw_count).map(|_| {
                let clients = draw_assignments(sample_count, client_count, alpha, &mut rng);
                clients
                    .unwrap()
                    .into_iter()
                    .filter(|&client| client == 0)
                    .count() as f64
            }));
            let mean = counts.iter().sum::<f64>() / draw_count as f64;
            let squares = counts.iter().map(|count| (count - mean).powi(2));
            let variance = squares.sum::<f64>() / draw_count as f64;
            let expected = 50.0 * 0.2 * 0.8 * (50.0 + 5.0 * alpha) / (1.0 + 5.0 * alpha);
            assert!((mean - 10.0).abs() < 0.7, "alpha {alpha}: mean {mean}");
            assert!(
                (variance / expected - 1.0).abs() < 0.07,
                "alpha {alpha}: variance {variance}, expected {expected}"
            );
        }
    }
}
