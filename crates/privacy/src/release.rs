//! The kinds of sum that a run releases, and the privacy cost of each.

use crate::{Error, renyi};

/// The fraction of a round's Gaussian mechanism for its scalar metrics. The vector has the rest.
const ROUND_METRICS_FRACTION: f64 = 0.1;

/// The two unsampled releases share one mechanism, of which the metrics have this fraction.
const UNSAMPLED_METRICS_FRACTION: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// A vector and scalar metrics, from a cohort sampled in secret, uniformly and without
    /// replacement.
    Round { cohort: usize, population: usize },
    /// A vector from all clients.
    UnsampledVector,
    /// Scalar metrics from all clients.
    UnsampledMetrics,
}

impl Release {
    pub(crate) fn check_sampling(self) -> Result<(), Error> {
        match self {
            Self::Round { cohort, population } if !(1..=population).contains(&cohort) => {
                Err(Error::Sampling { cohort, population })
            }
            _ => Ok(()),
        }
    }

    /// The fractions of one Gaussian mechanism for the vector and for the metrics.
    pub(crate) fn get_budget_fractions(self) -> (f64, f64) {
        match self {
            Self::Round { .. } => (1.0 - ROUND_METRICS_FRACTION, ROUND_METRICS_FRACTION),
            Self::UnsampledVector => (1.0 - UNSAMPLED_METRICS_FRACTION, 0.0),
            Self::UnsampledMetrics => (0.0, UNSAMPLED_METRICS_FRACTION),
        }
    }

    pub(crate) fn compute_rdp(self, multiplier: f64) -> Vec<f64> {
        let sampling_rate = match self {
            Self::Round { cohort, population } => cohort as f64 / population as f64,
            Self::UnsampledVector | Self::UnsampledMetrics => 1.0,
        };
        let (vector, totals) = self.get_budget_fractions();
        renyi::compute_rdp(sampling_rate, multiplier / (vector + totals).sqrt())
    }
}
