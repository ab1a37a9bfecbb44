//! The validation step's sum: cumulative histograms of scores under the initial and the final
//! model, and the error rates that follow from them.
//!
//! A client's metrics are 1 if it has trials, then for each model its genuine and its impostor
//! histogram. Each bin is the fraction of trials that a threshold rejects, so all clients have
//! equal weight and no sum contains a sample count.

use serde::{Deserialize, Serialize};

/// The threshold of `verify` at its default false accept rate.
const DEFAULT_THRESHOLD: f32 = 0.0;

/// Fractions of trials, averaged over clients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorRates {
    /// At the default threshold.
    pub false_accepts: f64,
    pub false_rejects: f64,
    pub eer: f64,
}

/// The layout of the validation step's metrics.
pub struct HistogramLayout {
    /// Ascending. The first rejects only trials that could not be scored.
    thresholds: Vec<f32>,
}

impl HistogramLayout {
    pub fn new(has_differential_privacy: bool) -> Self {
        let mut thresholds = vec![f32::MIN];
        if has_differential_privacy {
            // The bins share one privacy budget, so each further bin adds noise to all.
            thresholds.extend([-0.8, -0.4, DEFAULT_THRESHOLD]);
        } else {
            // 0.05 apart near the default threshold, and wider out to 50.
            thresholds.extend((-53..=53i8).map(|index| 0.5 * (f32::from(index) / 10.0).sinh()));
        }
        Self { thresholds }
    }

    /// The number of metrics. Each lies between 0 and 1.
    pub fn count_metrics(&self) -> usize {
        1 + 4 * self.thresholds.len()
    }

    /// `margins` has the genuine and the impostor margins of the initial, then of the final model.
    pub fn encode(&self, margins: [[&[f32]; 2]; 2]) -> Vec<f64> {
        let margins = margins.as_flattened();
        if margins.iter().any(|trials| trials.is_empty()) {
            return vec![0.0; self.count_metrics()];
        }
        let bins = margins.iter().flat_map(|trials| {
            self.thresholds.iter().map(|threshold| {
                let accepted = trials.iter().filter(|&margin| margin >= threshold).count();
                1.0 - accepted as f64 / trials.len() as f64
            })
        });
        std::iter::once(1.0).chain(bins).collect()
    }

    /// The rates of the initial and the final model, from the clients' summed `metrics`.
    /// `None` if neither model could score any genuine trial.
    pub fn decode(&self, metrics: &[f64]) -> Option<[ErrorRates; 2]> {
        let (&client_count, bins) = metrics.split_first().filter(|(count, _)| **count >= 0.5)?;
        let fractions: Vec<f64> = (bins.iter())
            .map(|sum| (sum / client_count).clamp(0.0, 1.0))
            .collect();
        let histograms: Vec<_> = fractions.chunks(self.thresholds.len()).collect();
        let [initial, initial_impostor, trained, trained_impostor] = histograms[..] else {
            return None;
        };
        (initial[0].min(trained[0]) < 1.0).then(|| {
            [
                self.compute_rates(initial, initial_impostor),
                self.compute_rates(trained, trained_impostor),
            ]
        })
    }

    fn compute_rates(&self, genuine: &[f64], impostor: &[f64]) -> ErrorRates {
        // False rejects and false accepts at each threshold, and at one that rejects everything.
        let points = genuine.iter().zip(impostor);
        let points = points.map(|(genuine, impostor)| (*genuine, 1.0 - impostor));
        let points: Vec<_> = points.chain([(1.0, 0.0)]).collect();
        let default_index = (self.thresholds).partition_point(|&value| value < DEFAULT_THRESHOLD);
        let (false_rejects, false_accepts) = points[default_index];

        let crossing = points
            .iter()
            .take_while(|(rejects, accepts)| rejects < accepts);
        let eer = match crossing.count() {
            0 => points[0].0,
            index => {
                let (before, after) = (points[index - 1], points[index]);
                let (gap_before, gap_after) = (before.1 - before.0, after.0 - after.1);
                before.0 + (after.0 - before.0) * gap_before / (gap_before + gap_after)
            }
        };
        ErrorRates {
            false_accepts,
            false_rejects,
            eer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNSCORED: f32 = f32::NEG_INFINITY;

    #[test]
    fn rates_are_exact_at_the_default_threshold_and_unscored_trials_are_rejected() {
        let layout = HistogramLayout::new(false);
        let metrics = layout.encode([
            [&[0.0, 2.0, 3.0, -0.01], &[-3.0, -2.0, -1.0, 1.0]],
            [&[UNSCORED, f32::NAN, UNSCORED, 70.0], &[-70.0; 4]],
        ]);
        assert_eq!(metrics.len(), layout.count_metrics());
        let [initial, trained] = layout.decode(&metrics).unwrap();
        let to_array = |rates: ErrorRates| [rates.false_accepts, rates.false_rejects, rates.eer];
        assert_eq!(to_array(initial), [0.25, 0.25, 0.25]);
        assert_eq!(to_array(trained), [0.0, 0.75, 0.75]);
    }

    #[test]
    fn a_sum_without_a_scored_trial_has_no_rates() {
        let layout = HistogramLayout::new(false);
        assert_eq!(layout.decode(&layout.encode([[&[]; 2]; 2])), None);
        assert_eq!(layout.decode(&layout.encode([[&[UNSCORED]; 2]; 2])), None);
    }
}
