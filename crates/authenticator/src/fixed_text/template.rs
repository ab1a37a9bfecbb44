//! Scores an entry by a likelihood ratio of its holds and gaps.
//!
//! The impostor distributions derive from the user's own, so that no constant depends on the
//! phrase or on the keyboard. `docs/fixed-phrase.md` says how the constants were fitted.

use fed_biometrics::ComparisonScore;
use fed_keystrokes::Press;

use super::times::{Times, decompress_time, extract_times};

/// What differs between holds and gaps. Scales are in units of `asinh(ms / linear_range_ms)`.
struct TimeKind {
    linear_range_ms: f32,
    /// The genuine scale before any entry.
    prior_scale: f32,
    /// What the differences between users add to the genuine scale.
    between_user_scale: f32,
}

const HOLD: TimeKind = TimeKind {
    linear_range_ms: 30.0,
    prior_scale: 0.13,
    between_user_scale: 0.18,
};
const GAP: TimeKind = TimeKind {
    linear_range_ms: 45.0,
    prior_scale: 0.35,
    between_user_scale: 0.5,
};

/// Timing drifts with practice, so an entry's weight halves after this many later entries.
const LOCATION_HALF_LIFE: f32 = 8.0;
const SCALE_HALF_LIFE: f32 = 25.0;
/// The prior scale counts as this many entries.
const PRIOR_ENTRY_COUNT: f32 = 3.0;
/// A deviation counts as at most this many scales.
const MAX_DEVIATION: f32 = 3.0;
/// With a coarse clock, a time can be the same in every entry.
const MIN_SCALE: f32 = 0.04;
const FIT_ITERATION_COUNT: usize = 2;

/// The evidence for the user per unit by which the logarithm of a genuine scale is lower.
const PRECISION_WEIGHT: f32 = 0.27;
/// The default threshold of the mean evidence: an offset, a term divided by the number of entries,
/// and a term divided by the square root of the number of times.
const THRESHOLD_OFFSET: f32 = 0.01;
const THRESHOLD_ENTRY_TERM: f32 = 0.59;
const THRESHOLD_LENGTH_TERM: f32 = 0.77;
/// A longer phrase may repeat its keys and add no evidence, so it keeps this length's threshold.
const MAX_CREDITED_TIME_COUNT: usize = 21;
/// The standard deviation of the mean evidence, fitted to the upper tail of impostors.
const IMPOSTOR_DEVIATION: f32 = 0.123;

/// The distributions of each time of the phrase.
#[derive(Clone)]
pub(crate) struct FixedTextTemplate {
    /// Genuine and impostor. `None` for a time that no entry has.
    distributions: Vec<Option<[StudentT; 2]>>,
    threshold: f32,
}

impl FixedTextTemplate {
    /// `entries` are oldest first, and have the same length.
    pub(super) fn fit(entries: &[Times]) -> Self {
        let time_count = entries.first().map_or(0, Vec::len);
        let compute_weights = |age| {
            [LOCATION_HALF_LIFE, SCALE_HALF_LIFE]
                .map(|half_life| (-(age as f32) / half_life).exp2())
        };
        let weights = Vec::from_iter((0..entries.len()).rev().map(compute_weights));
        let genuine = Vec::from_iter((0..time_count).map(|index| {
            let kind = get_kind(index);
            let known = entries.iter().zip(&weights);
            let known = known.filter_map(|(e, w)| Some((kind.rescale_time(e[index]?), *w)));
            StudentT::fit(&Vec::from_iter(known), kind.prior_scale)
        }));
        let holds = genuine.iter().step_by(2).flatten();
        let mean_hold = compute_weighted_mean(holds.map(|hold| (hold.location, 1.0)));
        let distributions = genuine.iter().enumerate().map(|(index, genuine)| {
            let genuine = (*genuine)?;
            // A gap depends mostly on its two keys, and a hold on the user and the keyboard.
            let is_hold = index.is_multiple_of(2);
            let impostor = StudentT {
                location: if is_hold { mean_hold } else { genuine.location },
                scale: genuine.scale.hypot(get_kind(index).between_user_scale),
            };
            Some([genuine, impostor])
        });
        Self {
            distributions: distributions.collect(),
            threshold: THRESHOLD_OFFSET
                + THRESHOLD_ENTRY_TERM / entries.len() as f32
                + THRESHOLD_LENGTH_TERM / (time_count.min(MAX_CREDITED_TIME_COUNT) as f32).sqrt(),
        }
    }

    /// An unknown time gives no evidence, and so lowers the score of a genuine entry.
    pub fn score_entry(&self, entry: &[Press]) -> ComparisonScore {
        let times = extract_times(entry).into_iter().zip(&self.distributions);
        let evidence = times.enumerate().filter_map(|(index, (time, pair))| {
            let (time, [genuine, impostor]) = (get_kind(index).rescale_time(time?), (*pair)?);
            let distance_ratio = impostor.compute_distance(time) / genuine.compute_distance(time);
            Some(distance_ratio.ln() - PRECISION_WEIGHT * genuine.scale.ln())
        });
        let ratio: f32 = evidence.sum();
        let support = ratio / self.distributions.len() as f32 - self.threshold;
        ComparisonScore {
            ratio,
            margin: support / IMPOSTOR_DEVIATION,
            support,
        }
    }
}

/// The kind of element `index` of [`Times`].
fn get_kind(index: usize) -> &'static TimeKind {
    [&HOLD, &GAP][index % 2]
}

impl TimeKind {
    fn rescale_time(&self, stored_time: f32) -> f32 {
        (decompress_time(stored_time) / self.linear_range_ms).asinh()
    }
}

/// Student's t with four degrees of freedom, whose heavy tails tolerate an outlier.
#[derive(Clone, Copy)]
struct StudentT {
    location: f32,
    scale: f32,
}

impl StudentT {
    /// Iteratively reweighted estimates. Each time has a weight for the location and one for the scale.
    fn fit(times: &[(f32, [f32; 2])], prior_scale: f32) -> Option<Self> {
        if times.is_empty() {
            return None;
        }
        let mut fitted = Self {
            location: compute_weighted_mean(times.iter().map(|&(time, [w, _])| (time, w))),
            scale: prior_scale,
        };
        let total_weight: f32 = times.iter().map(|(_, [_, weight])| weight).sum();
        for _ in 0..FIT_ITERATION_COUNT {
            let reweighted = (times.iter()).map(|&(t, [w, _])| (t, w / fitted.compute_distance(t)));
            let location = compute_weighted_mean(reweighted);
            let deviations = times.iter().map(|(time, [_, weight])| {
                weight * (time - location).abs().min(MAX_DEVIATION * fitted.scale)
            });
            // The location takes one degree of freedom.
            let scale = (deviations.sum::<f32>() + PRIOR_ENTRY_COUNT * prior_scale)
                / (total_weight + PRIOR_ENTRY_COUNT - 1.0);
            fitted = Self {
                location,
                scale: scale.max(MIN_SCALE),
            };
        }
        Some(fitted)
    }

    /// The density is proportional to this value to the power of -2.5.
    fn compute_distance(self, time: f32) -> f32 {
        1.0 + ((time - self.location) / self.scale).powi(2) / 4.0
    }
}

fn compute_weighted_mean(values: impl Iterator<Item = (f32, f32)>) -> f32 {
    let (sum, total_weight) = values.fold((0.0, 0.0), |(sum, total), (value, weight)| {
        (sum + value * weight, total + weight)
    });
    sum / total_weight
}
