//! The one scoring path: compares a probe with an enrolled user, by embeddings and by timing.

use std::ops::Range;

use fed_biometrics::{
    ComparisonScore, Embedding, Segment, TimingTemplate, UserComparator, split_windows,
};
use fed_keystrokes::Press;

use crate::error::{Error, Result};
use crate::inference::{embed_segments, embed_windows};
use crate::model::Model;
use crate::timing::{TimingProbe, TimingReference};

/// An enrolled user, prepared for comparisons by one model.
#[derive(Clone)]
pub struct Reference {
    comparator: UserComparator,
    timing: Option<TimingReference>,
}

impl Reference {
    /// See [`UserComparator::raise_distance`]. `model` must be the one that built this reference.
    pub fn raise_distance(&mut self, model: &Model, part: &[Embedding]) {
        self.comparator.raise_distance(model.get_scorer(), part);
    }
}

/// The part of a comparison that does not depend on the claimed user.
pub struct ProbeFeatures {
    windows: Vec<Embedding>,
    /// The indices of each window's keystrokes.
    window_ranges: Vec<Range<usize>>,
    segments: Vec<Segment>,
    timing: Option<TimingProbe>,
}

impl ProbeFeatures {
    /// The embedding of each window of the probe.
    pub fn get_windows(&self) -> &[Embedding] {
        &self.windows
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// The mean over the probe's windows.
    pub score: ComparisonScore,
    /// The keystrokes and the margin of each segment of a long probe, with its allowance added.
    pub segment_margins: Vec<(Range<usize>, f32)>,
    /// The timing head's log likelihood ratio of each keystroke. Empty without a timing head.
    pub key_ratios: Vec<f32>,
}

impl Model {
    /// `windows` are the enrolment's embeddings, oldest first. `timing` is required if the model has
    /// a timing head.
    pub fn build_reference(
        &self,
        windows: &[Embedding],
        timing: Option<&TimingTemplate>,
    ) -> Result<Reference> {
        let width = self.get_scorer().get_between_variances().len();
        if windows.is_empty() || windows.iter().any(|window| window.vector.len() != width) {
            return Err(Error::Mismatch(format!(
                "an enrolment needs at least 1 embedding, each of {width} values"
            )));
        }
        if self.has_timing_head() && timing.is_none() {
            let problem = "the model has a timing head, but the enrolment has no timing template";
            return Err(Error::Mismatch(problem.into()));
        }
        let timing = timing.map(|template| self.decode_timing_template(template));
        Ok(Reference {
            comparator: UserComparator::new(self.get_scorer(), windows),
            timing: timing.transpose()?,
        })
    }

    /// The reference of a user who enrols with `samples`, oldest first.
    pub fn build_reference_from_samples(&self, samples: &[&[Press]]) -> Result<Reference> {
        let timing = (self.has_timing_head()).then(|| self.build_timing_template(samples));
        self.build_reference(&embed_windows(self, samples)?, timing.transpose()?.as_ref())
    }

    /// `presses` must not be empty.
    pub fn encode_probe(&self, presses: &[Press]) -> Result<ProbeFeatures> {
        if presses.is_empty() {
            return Err(Error::Mismatch("the probe has no keystrokes".into()));
        }
        let window_ranges = split_windows(presses).scan(0, |end, window| {
            let start = std::mem::replace(end, *end + window.presses.len());
            Some(start..*end)
        });
        let window_ranges: Vec<_> = window_ranges.collect();
        let slices = Vec::from_iter(window_ranges.iter().map(|range| &presses[range.clone()]));
        let timing = (self.has_timing_head()).then(|| self.encode_timing_probe(&slices));
        Ok(ProbeFeatures {
            windows: embed_windows(self, &[presses])?,
            segments: embed_segments(self, presses)?,
            timing: timing.transpose()?,
            window_ranges,
        })
    }

    /// `reference` and `probe` must come from this model.
    pub fn compare_probe(
        &self,
        reference: &Reference,
        probe: &ProbeFeatures,
    ) -> Result<Comparison> {
        let key_ratios = match (&probe.timing, &reference.timing) {
            (Some(probe), Some(reference)) => self.compute_timing_ratios(probe, reference)?,
            _ => Vec::new(),
        };
        let score_window = |window: &Embedding, range: &Range<usize>| {
            let ratios = key_ratios.get(range.clone()).unwrap_or_default();
            (reference.comparator).score_window(self.get_scorer(), window, ratios)
        };
        let windows = probe.windows.iter().zip(&probe.window_ranges);
        let segment_margins = probe.segments.iter().map(|segment| {
            let margin = score_window(&segment.embedding, &segment.range).margin;
            (segment.range.clone(), margin + segment.allowance)
        });
        Ok(Comparison {
            score: ComparisonScore::compute_mean(
                windows.map(|(window, range)| score_window(window, range)),
            ),
            segment_margins: segment_margins.collect(),
            key_ratios,
        })
    }
}
