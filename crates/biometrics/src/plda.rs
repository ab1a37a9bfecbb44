//! Heavy-tailed probabilistic linear discriminant analysis (PLDA).
//!
//! After whitening, a user is a point drawn with the between-user variance of each axis. Each of
//! their samples is that point plus noise whose variance falls with the sample's length.

use crate::fusion::Fusion;
use crate::session_metric::SessionMetric;
use crate::template::{Embedding, Template};

/// The variance of a user's drift since enrolment.
const DRIFT_VARIANCE: f32 = 0.05;

/// Of the Student's t noise. The value is low, so that one outlier does not prove an impostor.
const DEGREES_OF_FREEDOM: f32 = 10.0;

/// Below this length the noise model does not hold, and scores are scaled towards zero.
const MIN_RELIABLE_KEY_COUNT: f32 = 15.0;

/// The PLDA model of a population, in its whitened space, with the fusion that its scores enter.
#[derive(Clone, Debug)]
pub struct Plda {
    variances: Vec<f32>,
    calibration: [f32; 2],
    fusion: Option<Fusion>,
    session_metric: Option<SessionMetric>,
}

impl Plda {
    /// `calibration` is the slope and intercept that map raw scores to log likelihood ratios.
    pub fn new(between: Vec<f32>, calibration: [f32; 2]) -> Self {
        Self {
            variances: between,
            calibration,
            fusion: None,
            session_metric: None,
        }
    }

    pub fn with_fusion(self, fusion: Option<Fusion>) -> Self {
        Self { fusion, ..self }
    }

    pub fn with_session_metric(self, session_metric: Option<SessionMetric>) -> Self {
        Self {
            session_metric,
            ..self
        }
    }

    /// Only a calibrated model has one.
    pub fn get_session_metric(&self) -> Option<&SessionMetric> {
        self.session_metric.as_ref()
    }

    /// The result of a calibration, if there was one.
    pub fn get_fitted_fusion(&self) -> Option<&Fusion> {
        self.fusion.as_ref()
    }

    pub fn get_fusion(&self) -> &Fusion {
        self.fusion.as_ref().unwrap_or(&Fusion::UNCALIBRATED)
    }

    /// The between-user variance of each axis, in decreasing order.
    pub fn get_between_variances(&self) -> &[f32] {
        &self.variances
    }

    pub fn get_calibration(&self) -> [f32; 2] {
        self.calibration
    }

    /// Returns the calibrated log likelihood ratio of genuine to impostor.
    pub fn compute_score(&self, template: &Template, probe: &Embedding) -> f32 {
        const LANES: usize = 8;
        if template.mean.is_empty() {
            return f32::MIN;
        }
        let (noise, template_variance) = (
            probe.compute_noise_variance(),
            template.noise_variance + DRIFT_VARIANCE,
        );
        // One accumulator per SIMD lane, so that the loop vectorises.
        let (mut genuine_distance, mut impostor_distance, mut determinant_ratio) =
            ([0f32; LANES], [0f32; LANES], [1f64; LANES]);
        let [between, mean, vector] = [&self.variances, &template.mean, &probe.vector]
            .map(|values| values.as_chunks::<LANES>().0);
        for ((between, mean), vector) in between.iter().zip(mean).zip(vector) {
            for lane in 0..LANES {
                let between = between[lane];
                let shrinkage = between / (between + template_variance);
                let (genuine_precision, impostor_precision) = (
                    1.0 / (shrinkage * template_variance + noise),
                    1.0 / (between + noise),
                );
                genuine_distance[lane] +=
                    (vector[lane] - shrinkage * mean[lane]).powi(2) * genuine_precision;
                impostor_distance[lane] += vector[lane].powi(2) * impostor_precision;
                determinant_ratio[lane] *= f64::from((between + noise) * genuine_precision);
            }
        }
        let compute_log_tail =
            |distances: [f32; LANES]| (DEGREES_OF_FREEDOM + distances.iter().sum::<f32>()).ln();
        let log_ratio = determinant_ratio
            .iter()
            .map(|ratio| ratio.ln())
            .sum::<f64>() as f32;
        let ratio = 0.5
            * (log_ratio
                + (DEGREES_OF_FREEDOM + self.variances.len() as f32)
                    * (compute_log_tail(impostor_distance) - compute_log_tail(genuine_distance)));
        (self.calibration[0] * ratio + self.calibration[1])
            * (probe.key_count / MIN_RELIABLE_KEY_COUNT).min(1.0)
    }
}
