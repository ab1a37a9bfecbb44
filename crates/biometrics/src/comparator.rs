//! Computes the terms of a comparison between a probe and one enrolled user.

use nalgebra::DVector;

use crate::cosine::CosineScorer;
use crate::fusion::{ComparisonScore, ScoreTerms, Term};
use crate::plda::Plda;
use crate::template::{Embedding, Template};

/// The enrolled user's scatter is estimated from at most this many of their latest windows.
const MAX_SCATTER_WINDOWS: usize = 64;

// Terms are clamped to the ranges that a calibration covers, so that no weight is extrapolated.
const MIN_DISTANCE: f32 = -1.5;
const MAX_TEMPLATE_NOISE: f32 = 0.33;
const MIN_KEY_COUNT: f32 = 25.0;
const MAX_TIMING_KEY_COUNT: f32 = 100.0;
const ENROLMENT_KEY_COUNT_RANGE: [f32; 2] = [250.0, 5000.0];
const MIN_TIMING_SPREAD: f32 = 0.5;

/// Beyond this distance, which few users reach on an ordinary keyboard, the embeddings of all users
/// of one device are close together.
const OUT_OF_RANGE_DISTANCE: f32 = 0.9;

/// A window's embedding, with the quantities that do not depend on the claimed user.
pub struct ProbeWindow<'a> {
    embedding: &'a Embedding,
    distance: f32,
    session_direction: DVector<f32>,
}

impl<'a> ProbeWindow<'a> {
    pub fn new(plda: &Plda, embedding: &'a Embedding) -> Self {
        let (between, vector) = (plda.get_between_variances(), &embedding.vector);
        Self {
            embedding,
            distance: compute_distance(between, vector, embedding.compute_noise_variance()),
            session_direction: compute_session_direction(plda, vector),
        }
    }
}

/// One enrolled user's template, with the quantities that normalise their scores.
#[derive(Clone, Debug)]
pub struct UserComparator {
    template: Template,
    cosine_scorer: CosineScorer,
    session_direction: DVector<f32>,
    /// The terms that do not depend on the probe.
    enrolment_terms: ScoreTerms,
}

impl UserComparator {
    /// `enrolment` holds the embeddings of the enrolment's windows, oldest first. It must not be
    /// empty.
    pub fn new(plda: &Plda, enrolment: &[Embedding]) -> Self {
        let (between, template) = (
            plda.get_between_variances(),
            Template::from_embeddings(enrolment),
        );
        let latest = &enrolment[enrolment.len().saturating_sub(MAX_SCATTER_WINDOWS)..];
        let distance = compute_distance(between, &template.mean, template.noise_variance);
        let key_count: f32 = enrolment.iter().map(|window| window.key_count).sum();
        let [min_key_count, max_key_count] = ENROLMENT_KEY_COUNT_RANGE;
        let mut terms = ScoreTerms::default();
        set_distance_terms(&mut terms, distance);
        terms[Term::TemplateNoise] = template.noise_variance.min(MAX_TEMPLATE_NOISE);
        terms[Term::LogEnrolmentKeyCount] = key_count.clamp(min_key_count, max_key_count).ln();
        terms[Term::Bias] = 1.0;
        Self {
            cosine_scorer: CosineScorer::new(between, &template.mean, latest),
            session_direction: compute_session_direction(plda, &template.mean),
            enrolment_terms: terms,
            template,
        }
    }

    /// Raises the template's distance from the population to that of `part` of its enrolment, if that
    /// is greater. The mean over several keyboards hides an unusual one, which an impostor may share.
    pub fn raise_distance(&mut self, plda: &Plda, part: &[Embedding]) {
        let Template {
            mean,
            noise_variance,
        } = Template::from_embeddings(part);
        let distance = compute_distance(plda.get_between_variances(), &mean, noise_variance);
        if distance > self.enrolment_terms[Term::Distance] {
            set_distance_terms(&mut self.enrolment_terms, distance);
        }
    }

    /// Returns the mean score of a probe's `windows`, by their embeddings alone.
    pub fn score_probe(&self, plda: &Plda, windows: &[Embedding]) -> ComparisonScore {
        let scores = windows
            .iter()
            .map(|window| self.score_window(plda, window, &[]));
        ComparisonScore::compute_mean(scores)
    }

    /// `key_ratios` are the timing head's for the window's keystrokes, or empty without a head.
    pub fn score_window(
        &self,
        plda: &Plda,
        window: &Embedding,
        key_ratios: &[f32],
    ) -> ComparisonScore {
        let mut terms = self.compute_terms(plda, &ProbeWindow::new(plda, window));
        set_timing_terms(&mut terms, key_ratios);
        plda.get_fusion()
            .compute_score(&terms, !key_ratios.is_empty())
    }

    /// The timing terms are zero: see [`set_timing_terms`].
    pub fn compute_terms(&self, plda: &Plda, probe: &ProbeWindow) -> ScoreTerms {
        let window = probe.embedding;
        let mut terms = self.enrolment_terms;
        terms[Term::Plda] = plda.compute_score(&self.template, window);
        terms[Term::Cosine] = self.cosine_scorer.compute_cosine(window);
        terms[Term::LogKeyCount] = window.key_count.max(MIN_KEY_COUNT).ln();
        terms[Term::ProbeDistance] = probe.distance;
        terms[Term::ExcessProbeDistance] = probe.distance.max(0.0);
        terms[Term::SessionCosine] = self.session_direction.dot(&probe.session_direction);
        terms
    }
}

fn set_distance_terms(terms: &mut ScoreTerms, distance: f32) {
    terms[Term::Distance] = distance;
    terms[Term::ExcessDistance] = distance.max(0.0);
    terms[Term::OutOfRangeDistance] = (distance - OUT_OF_RANGE_DISTANCE).max(0.0);
}

/// Sets the terms that summarise `key_ratios`, the timing head's log likelihood ratios.
pub fn set_timing_terms(terms: &mut ScoreTerms, key_ratios: &[f32]) {
    if key_ratios.is_empty() {
        return;
    }
    let count = key_ratios.len() as f32;
    let mean = key_ratios.iter().sum::<f32>() / count;
    let squares = key_ratios.iter().map(|ratio| (ratio - mean).powi(2));
    let spread = (squares.sum::<f32>() / count).sqrt().max(MIN_TIMING_SPREAD);
    let scale = count.min(MAX_TIMING_KEY_COUNT).sqrt();
    terms[Term::TimingRatio] = scale * mean;
    terms[Term::TimingStatistic] = scale * mean / spread;
    terms[Term::TimingSpread] = spread.ln();
}

/// Empty if the model has no session metric.
fn compute_session_direction(plda: &Plda, vector: &[f32]) -> DVector<f32> {
    (plda.get_session_metric()).map_or(DVector::zeros(0), |metric| metric.compute_direction(vector))
}

/// The log of a vector's squared distance from the population mean, relative to a typical user's.
fn compute_distance(between: &[f32], vector: &[f32], noise_variance: f32) -> f32 {
    let axes = vector.iter().zip(between);
    let squares = axes.map(|(value, between)| value * value / (between + noise_variance));
    let distance = (squares.sum::<f32>() / between.len() as f32).ln();
    distance.max(MIN_DISTANCE)
}
