//! Gaussian noise from the operating system's randomness.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use crate::Release;

/// The noise of one release. It is infinite for a part that has no fraction of the budget.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    release: Release,
    multiplier: f64,
}

impl Noise {
    pub(crate) fn new(release: Release, multiplier: f64) -> Self {
        Self {
            release,
            multiplier,
        }
    }

    /// The standard deviation, divided by the joint sensitivity of the vector and the metrics.
    pub fn multiplier(&self) -> f64 {
        self.multiplier
    }

    /// For each value of a sum of vectors whose L2 norms are at most `norm_bound`.
    pub fn build_vector_noise(&self, norm_bound: f64) -> Gaussian {
        // Replacing a client can swap its vector for the opposite one.
        self.build_gaussian(2.0 * norm_bound, self.release.get_budget_fractions().0)
    }

    /// For each scalar metric, to which a client adds a value in `0..=bound`.
    pub fn build_metric_noise(&self, bounds: &[f64]) -> Vec<Gaussian> {
        let fraction = self.release.get_budget_fractions().1 / bounds.len() as f64;
        let build_for_bound = |&bound: &f64| self.build_gaussian(bound, fraction);
        bounds.iter().map(build_for_bound).collect()
    }

    fn build_gaussian(&self, sensitivity: f64, fraction: f64) -> Gaussian {
        Gaussian {
            std: self.multiplier * sensitivity / fraction.sqrt(),
            rng: StdRng::from_os_rng(),
        }
    }
}

pub struct Gaussian {
    std: f64,
    rng: StdRng,
}

impl Gaussian {
    pub fn std(&self) -> f64 {
        self.std
    }

    pub fn sample(&mut self) -> f64 {
        self.std * self.rng.sample::<f64, _>(StandardNormal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOISE: Noise = Noise {
        release: Release::Round {
            cohort: 1,
            population: 1,
        },
        multiplier: 2.0,
    };

    #[test]
    fn vector_and_metrics_compose_to_one_gaussian_mechanism() {
        let bounds = [50.0, 1.0, 7.0];
        let totals = NOISE.build_metric_noise(&bounds);
        let shifts = bounds.iter().zip(&totals).map(|(b, noise)| b / noise.std());
        let shifts = shifts.chain([2.0 * 3.0 / NOISE.build_vector_noise(3.0).std()]);
        let distance = shifts.map(|shift| shift * shift).sum::<f64>().sqrt();
        assert!((distance - 1.0 / NOISE.multiplier()).abs() < 1e-12);
    }

    #[test]
    fn unsampled_release_cost_matches_its_noise() {
        let [statistics, totals] = [Release::UnsampledVector, Release::UnsampledMetrics]
            .map(|release| Noise::new(release, 2.0));
        for (noise, shift) in [
            (statistics, 2.0 / statistics.build_vector_noise(1.0).std()),
            (totals, 1.0 / totals.build_metric_noise(&[1.0])[0].std()),
        ] {
            let paid = noise.release.compute_rdp(2.0);
            let costs = crate::renyi::iter_orders().map(|order| order * shift * shift / 2.0);
            assert!(
                costs
                    .zip(paid)
                    .all(|(cost, paid)| (paid / cost - 1.0).abs() < 1e-12)
            );
        }
        assert!(totals.build_vector_noise(1.0).std().is_infinite());
    }

    #[test]
    fn samples_have_the_expected_std_and_are_not_seeded() {
        let mut noise = NOISE.build_vector_noise(3.0);
        let squares = (0..50_000).map(|_| noise.sample().powi(2)).sum::<f64>();
        // Nine standard errors.
        assert!(((squares / 50_000.0).sqrt() / noise.std() - 1.0).abs() < 0.03);
        assert_ne!(
            NOISE.build_vector_noise(3.0).sample(),
            NOISE.build_vector_noise(3.0).sample()
        );
    }
}
