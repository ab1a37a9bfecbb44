//! Linear fusion of a comparison's terms into scores. The weights are a model's calibration.

use std::ops::{Index, IndexMut};

/// The terms of a comparison, in their stored order. `comparator.rs` computes them.
#[derive(Clone, Copy)]
pub enum Term {
    Plda,
    Cosine,
    /// The log of the template's squared distance from the population mean. Its cause may be a
    /// keyboard or a clock that the model was not trained on, which an impostor would share.
    Distance,
    /// The part of that distance beyond a typical user's.
    ExcessDistance,
    /// The part beyond what ordinary keyboards produce.
    OutOfRangeDistance,
    /// A short enrolment lowers the other terms, whoever typed the probe.
    TemplateNoise,
    /// So does a short probe.
    LogKeyCount,
    Bias,
    /// As [`Term::Distance`] and [`Term::ExcessDistance`], for the probe.
    ProbeDistance,
    ExcessProbeDistance,
    LogEnrolmentKeyCount,
    /// The cosine in the [`SessionMetric`](crate::SessionMetric).
    SessionCosine,
    /// The sum of the timing head's ratios, over the square root of their count.
    TimingRatio,
    /// The t statistic of those ratios. Like a cosine, it does not grow with a template's distance.
    TimingStatistic,
    /// The log of their standard deviation.
    TimingSpread,
}

pub const TERM_COUNT: usize = Term::TimingSpread as usize + 1;
/// The leading terms, which need no timing head.
pub const EMBEDDING_TERM_COUNT: usize = Term::TimingRatio as usize;

/// A value or a weight for each term.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ScoreTerms(pub(crate) [f32; TERM_COUNT]);

impl Index<Term> for ScoreTerms {
    type Output = f32;

    fn index(&self, term: Term) -> &f32 {
        &self.0[term as usize]
    }
}

impl IndexMut<Term> for ScoreTerms {
    fn index_mut(&mut self, term: Term) -> &mut f32 {
        &mut self.0[term as usize]
    }
}

impl ScoreTerms {
    /// The terms after `values` are zero.
    const fn from_prefix(values: &[f32]) -> Self {
        let mut terms = [0.0; TERM_COUNT];
        terms.split_at_mut(values.len()).0.copy_from_slice(values);
        Self(terms)
    }

    const fn with_timing_ratio(mut self) -> Self {
        const TIMING_RATIO_SCALE: f32 = 5.0;
        self.0[Term::Plda as usize] /= 2.0;
        self.0[Term::TimingRatio as usize] = TIMING_RATIO_SCALE * self.0[Term::Plda as usize];
        self
    }

    pub(crate) fn compute_weighted_sum(&self, weights: &Self) -> f32 {
        self.0
            .iter()
            .zip(weights.0)
            .map(|(term, weight)| term * weight)
            .sum()
    }
}

/// The result of comparing a probe with an enrolled user.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ComparisonScore {
    /// The log likelihood ratio of genuine to impostor. Identification ranks users by it.
    pub ratio: f32,
    /// The score minus the default threshold, in standard deviations of impostor scores.
    pub margin: f32,
    /// The increment of a sequential test: positive for genuine, negative for impostor.
    pub support: f32,
}

impl ComparisonScore {
    pub fn compute_mean(scores: impl ExactSizeIterator<Item = Self>) -> Self {
        let (mut mean, count) = (Self::default(), scores.len() as f32);
        for score in scores {
            mean.ratio += score.ratio / count;
            mean.margin += score.margin / count;
            mean.support += score.support / count;
        }
        mean
    }
}

/// The weights of each field of a [`ComparisonScore`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ScoreWeights {
    pub ratio: ScoreTerms,
    pub margin: ScoreTerms,
    pub support: ScoreTerms,
}

impl ScoreWeights {
    pub fn compute_score(&self, terms: &ScoreTerms) -> ComparisonScore {
        ComparisonScore {
            ratio: terms.compute_weighted_sum(&self.ratio),
            margin: terms.compute_weighted_sum(&self.margin),
            support: terms.compute_weighted_sum(&self.support),
        }
    }
}

/// A cascade of two stages. The first reads embeddings alone, and its score is final for a probe
/// that is far from the template. The second adds the timing head's terms.
#[derive(Clone, Debug, PartialEq)]
pub struct Fusion {
    pub(crate) embedding_stage: ScoreWeights,
    pub(crate) timing_stage: ScoreWeights,
    /// The least `ratio` of the first stage at which the second one applies.
    pub(crate) cascade_threshold: f32,
}

/// The weights of format version 1. Its profiles' decisions depend on them, so they cannot change.
const VERSION_1_WEIGHTS: ScoreWeights = ScoreWeights {
    ratio: ScoreTerms::from_prefix(&[1.0]),
    margin: ScoreTerms::from_prefix(&[
        0.1,
        10.0 / 3.0,
        -0.6,
        -1.4,
        -6.0,
        2.0,
        -1.0 / 3.0,
        -2.9 / 3.0,
    ]),
    support: ScoreTerms::from_prefix(&[0.8, 10.0, 0.7, -6.5, 0.0, 8.0, -1.9, 3.4]),
};

impl Fusion {
    /// The fusion of a model without a calibration. Its second stage averages the PLDA score with
    /// the timing head's ratio, scaled to a similar range.
    pub(crate) const UNCALIBRATED: Self = Self {
        embedding_stage: VERSION_1_WEIGHTS,
        timing_stage: ScoreWeights {
            ratio: VERSION_1_WEIGHTS.ratio.with_timing_ratio(),
            margin: VERSION_1_WEIGHTS.margin.with_timing_ratio(),
            support: VERSION_1_WEIGHTS.support.with_timing_ratio(),
        },
        cascade_threshold: f32::NEG_INFINITY,
    };

    /// The length of [`Self::to_values`].
    pub const VALUE_COUNT: usize = 6 * TERM_COUNT + 1;

    /// The stored form.
    pub fn to_values(&self) -> Vec<f32> {
        let stages = [self.embedding_stage, self.timing_stage].into_iter();
        let rows = stages.flat_map(|stage| [stage.ratio, stage.margin, stage.support]);
        rows.flat_map(|row| row.0)
            .chain([self.cascade_threshold])
            .collect()
    }

    /// Returns `None` unless there are [`Self::VALUE_COUNT`] `values`, all finite.
    pub fn from_values(values: &[f32]) -> Option<Self> {
        let (rows, &[cascade_threshold]) = values.as_chunks::<TERM_COUNT>() else {
            return None;
        };
        let rows = <[_; 6]>::try_from(rows).ok()?.map(ScoreTerms);
        let [embedding_stage, timing_stage] = [0, 3].map(|start| ScoreWeights {
            ratio: rows[start],
            margin: rows[start + 1],
            support: rows[start + 2],
        });
        values
            .iter()
            .all(|value| value.is_finite())
            .then_some(Self {
                embedding_stage,
                timing_stage,
                cascade_threshold,
            })
    }

    /// Whether the score depends on the timing terms, which this function does not read.
    pub fn needs_timing(&self, terms: &ScoreTerms) -> bool {
        terms.compute_weighted_sum(&self.embedding_stage.ratio) >= self.cascade_threshold
    }

    /// Without `has_timing`, the first stage's score is final.
    pub fn compute_score(&self, terms: &ScoreTerms, has_timing: bool) -> ComparisonScore {
        match has_timing && self.needs_timing(terms) {
            true => self.timing_stage.compute_score(terms),
            false => self.embedding_stage.compute_score(terms),
        }
    }
}
