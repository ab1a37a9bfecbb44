//! The privacy accountant: tracks the budget of one run, and calibrates noise to the remainder.

use serde::{Deserialize, Serialize};

use crate::{Error, Noise, Release, renyi};

/// The bounds of the search for the noise multiplier. Above the upper one a sum is only noise.
const MULTIPLIER_RANGE: (f64, f64) = (0.01, 1000.0);
/// The largest ratio of the chosen multiplier to the optimal one.
const TOLERANCE: f64 = 1.001;

/// Persist it after each [`spend_budget`](Self::spend_budget), before the sum is unmasked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accountant {
    epsilon: f64,
    delta: f64,
    /// The Rényi divergence so far, at each order.
    spent: Vec<f64>,
}

impl Accountant {
    pub fn new(epsilon: f64, delta: f64) -> Result<Self, Error> {
        if !(0.05..=1000.0).contains(&epsilon) {
            return Err(Error::Epsilon(epsilon));
        }
        if !(1e-12..=0.1).contains(&delta) {
            return Err(Error::Delta(delta));
        }
        Ok(Self {
            epsilon,
            delta,
            spent: renyi::iter_orders().map(|_| 0.0).collect(),
        })
    }

    pub fn epsilon(&self) -> f64 {
        self.epsilon
    }

    pub fn delta(&self) -> f64 {
        self.delta
    }

    pub fn compute_epsilon_spent(&self) -> f64 {
        renyi::compute_epsilon(&self.spent, self.delta)
    }

    /// Whether what remains of the budget is within the tolerance of the noise's calibration.
    pub fn is_exhausted(&self) -> bool {
        self.compute_epsilon_spent() * TOLERANCE.powi(2) >= self.epsilon
    }

    /// Accounts for `release`, with the least noise that leaves enough budget for the `remaining`
    /// releases, each given with its count. An unplanned release raises the noise, never epsilon.
    pub fn spend_budget(
        &mut self,
        release: Release,
        remaining: &[(Release, u32)],
    ) -> Result<Noise, Error> {
        let orders = Self::new(self.epsilon, self.delta)?.spent.len();
        if self.spent.len() != orders || !self.spent.iter().all(|&spent| spent >= 0.0) {
            return Err(Error::Corrupt);
        }
        let mut planned = vec![(release, 1)];
        planned.extend(remaining.iter().filter(|(_, count)| *count > 0));
        planned
            .iter()
            .try_for_each(|(release, _)| release.check_sampling())?;
        let is_within_budget = |multiplier| {
            renyi::compute_epsilon(&self.compose_rdp(&planned, multiplier), self.delta)
                <= self.epsilon
        };
        let (mut lower_bound, mut multiplier) = MULTIPLIER_RANGE;
        if !is_within_budget(multiplier) {
            return Err(Error::Exhausted {
                spent: self.compute_epsilon_spent(),
                epsilon: self.epsilon,
            });
        }
        while multiplier > lower_bound * TOLERANCE {
            let midpoint = (lower_bound * multiplier).sqrt();
            if is_within_budget(midpoint) {
                multiplier = midpoint;
            } else {
                lower_bound = midpoint;
            }
        }
        self.spent = self.compose_rdp(&planned[..1], multiplier);
        Ok(Noise::new(release, multiplier))
    }

    /// The RDP at each order after further releases, each given with its count.
    fn compose_rdp(&self, sums: &[(Release, u32)], multiplier: f64) -> Vec<f64> {
        let mut total = self.spent.clone();
        for &(release, count) in sums {
            for (total, cost) in total.iter_mut().zip(release.compute_rdp(multiplier)) {
                *total += f64::from(count) * cost;
            }
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Release = Release::Round {
        cohort: 100,
        population: 1000,
    };

    /// Accounts for a round per entry of `rounds_left`, then for both unsampled releases. The
    /// accountant is serialized and restored after each.
    fn simulate_run(epsilon: f64, rounds_left: &[u32]) -> (Accountant, Vec<f64>) {
        let mut accountant = Accountant::new(epsilon, 1e-5).unwrap();
        let rounds = rounds_left.iter().map(|&left| (ROUND, left, 2));
        let unsampled = [
            (Release::UnsampledVector, 0, 1),
            (Release::UnsampledMetrics, 0, 0),
        ];
        let mut multipliers = Vec::new();
        for (release, rounds, unsampled) in rounds.chain(unsampled) {
            let remaining = [
                (ROUND, rounds),
                (Release::UnsampledVector, unsampled / 2),
                (Release::UnsampledMetrics, unsampled.min(1)),
            ];
            multipliers.push(
                accountant
                    .spend_budget(release, &remaining)
                    .unwrap()
                    .multiplier(),
            );
            let stored = serde_json::to_string(&accountant).unwrap();
            accountant = serde_json::from_str(&stored).unwrap();
            assert!(accountant.compute_epsilon_spent() <= epsilon);
        }
        (accountant, multipliers)
    }

    #[test]
    fn planned_run_spends_the_budget_at_a_constant_multiplier() {
        // dp-accounting gives this epsilon for these sums at a multiplier of 1.3.
        let (accountant, multipliers) = simulate_run(4.168826, &[4, 3, 2, 1, 0]);
        assert!(multipliers.iter().all(|m| (m / 1.3 - 1.0).abs() < 0.003));
        assert!(accountant.compute_epsilon_spent() > 0.999 * accountant.epsilon());
    }

    #[test]
    fn a_repeated_sum_raises_the_noise_and_not_the_epsilon() {
        let (_, multipliers) = simulate_run(4.0, &[1, 1, 0]);
        assert!(multipliers[1] > 1.005 * multipliers[0]);
    }

    #[test]
    fn exhausted_budget_is_an_error() {
        let (mut accountant, _) = simulate_run(1.0, &[]);
        let result =
            (0..20).find_map(
                |_| match accountant.spend_budget(Release::UnsampledVector, &[]) {
                    Ok(noise) if noise.multiplier() > 100.0 => None,
                    other => Some(other),
                },
            );
        assert!(matches!(result, Some(Err(Error::Exhausted { .. }))));
        assert!(accountant.compute_epsilon_spent() <= 1.0);
    }

    #[test]
    fn invalid_parameters_are_rejected() {
        for (epsilon, delta) in [(0.0, 1e-5), (f64::NAN, 1e-5), (1.0, 0.0), (1.0, 1.0)] {
            assert!(Accountant::new(epsilon, delta).is_err());
        }
        let mut accountant = Accountant::new(1.0, 1e-5).unwrap();
        let (cohort, population) = (11, 10);
        assert!(
            accountant
                .spend_budget(Release::Round { cohort, population }, &[])
                .is_err()
        );
        accountant.spent.pop();
        assert!(matches!(
            accountant.spend_budget(ROUND, &[]),
            Err(Error::Corrupt)
        ));
    }
}
