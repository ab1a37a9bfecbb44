//! The cosine between a probe and a template, relative to the population mean.
//!
//! A likelihood ratio is high for any probe that deviates from the population in roughly the
//! template's direction, as users of the same equipment do. A cosine does not grow with that
//! deviation.

use nalgebra::{DMatrix, DVector};

use crate::template::Embedding;

/// The weight of the population's within-user scatter against the enrolled user's, in windows.
const PRIOR_WINDOW_COUNT: f32 = 60.0;

#[derive(Clone, Debug)]
pub struct CosineScorer {
    /// Attenuates the axes of low between-user variance.
    scales: DVector<f32>,
    /// With these columns as `V`, the metric is `I - V Vᵀ`: the inverse of the enrolled user's
    /// scatter, shrunk towards the population's.
    scatter_factor: DMatrix<f32>,
    /// The template mean times the metric, divided by its norm in that metric.
    direction: DVector<f32>,
}

impl CosineScorer {
    pub fn new(between: &[f32], mean: &[f32], enrolment: &[Embedding]) -> Self {
        let scales = DVector::from_column_slice(between).map(|b| (b / (b + 1.0)).sqrt());
        let mean = scale_axes(&scales, mean);
        let mut scatter_factor = DMatrix::zeros(mean.len(), enrolment.len());
        // The Sherman-Morrison formula, one window at a time.
        for (index, window) in enrolment.iter().enumerate() {
            let residual = (scale_axes(&scales, &window.vector) - &mean)
                / window.compute_noise_variance().sqrt();
            let projected = apply_metric(&scatter_factor, &residual);
            let norm = (PRIOR_WINDOW_COUNT + residual.dot(&projected)).sqrt();
            scatter_factor.set_column(index, &(projected / norm));
        }
        let direction = apply_metric(&scatter_factor, &mean);
        Self {
            direction: &direction / compute_norm(direction.dot(&mean)),
            scales,
            scatter_factor,
        }
    }

    pub fn compute_cosine(&self, sample: &Embedding) -> f32 {
        let sample = scale_axes(&self.scales, &sample.vector);
        let squared_norm =
            sample.norm_squared() - self.scatter_factor.tr_mul(&sample).norm_squared();
        sample.dot(&self.direction) / compute_norm(squared_norm)
    }
}

fn scale_axes(scales: &DVector<f32>, vector: &[f32]) -> DVector<f32> {
    DVector::from_column_slice(vector).component_mul(scales)
}

fn apply_metric(scatter_factor: &DMatrix<f32>, vector: &DVector<f32>) -> DVector<f32> {
    vector - scatter_factor * scatter_factor.tr_mul(vector)
}

fn compute_norm(squared_norm: f32) -> f32 {
    squared_norm.max(1e-6).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_embedding(vector: [f32; 3]) -> Embedding {
        Embedding {
            vector: vector.into(),
            key_count: 90.0,
        }
    }

    #[test]
    fn only_directions_of_within_user_variance_are_downweighted() {
        // This enrolment triples the variance of the second axis.
        let amplitude = PRIOR_WINDOW_COUNT.sqrt();
        let enrolment = [
            make_embedding([3.0, amplitude, 0.0]),
            make_embedding([3.0, -amplitude, 0.0]),
        ];
        let scorer = CosineScorer::new(&[1e6; 3], &[3.0, 0.0, 0.0], &enrolment);
        for (sample, squared_cosine) in [
            ([9.0, 0.0, 0.0], 1.0),
            ([1.0, 0.0, 1.0], 0.5),
            ([1.0, 1.0, 0.0], 0.75),
            ([0.0, 0.0, 0.0], 0.0),
        ] {
            let cosine = scorer.compute_cosine(&make_embedding(sample));
            assert!((cosine.powi(2) - squared_cosine).abs() < 1e-4, "{cosine}");
        }
    }
}
