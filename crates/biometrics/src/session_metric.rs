//! A metric on embeddings that attenuates what another keyboard or another day changes.

use nalgebra::{DMatrix, DVector};

use crate::population::PopulationFit;

/// The weight of the scatter between sessions, against the scatter within one.
const SESSION_SCATTER_WEIGHT: f32 = 10.0;

/// A square matrix that maps a whitened embedding to the space of the metric.
#[derive(Clone, Debug)]
pub struct SessionMetric(DMatrix<f32>);

impl SessionMetric {
    /// Each of `pairs` holds the whitened embeddings of the same typing in two sessions. Returns
    /// `None` if there are none, or if a value is not finite.
    pub fn from_pairs(between: &[f32], pairs: &[[&[f32]; 2]]) -> Option<Self> {
        let width = between.len();
        let differences = DMatrix::from_fn(width, pairs.len(), |axis, index| {
            pairs[index][0][axis] - pairs[index][1][axis]
        });
        let scatter = &differences * differences.transpose() / (2 * pairs.len()) as f32;
        if !scatter.iter().all(|value| value.is_finite()) {
            return None;
        }
        let mut eigen = scatter.symmetric_eigen();
        (eigen.eigenvalues).apply(|value| {
            *value = (1.0 + SESSION_SCATTER_WEIGHT * value.max(0.0))
                .sqrt()
                .recip()
        });
        // Attenuates the axes of low between-user variance too.
        let scales = DVector::from_column_slice(between).map(|b| (b / (b + 1.0)).sqrt());
        Some(Self(DMatrix::from_diagonal(&scales) * eigen.recompose()))
    }

    /// Returns `None` unless there are `width` squared `values`, all finite.
    pub fn from_values(values: &[f32], width: usize) -> Option<Self> {
        (values.len() == width * width && values.iter().all(|value| value.is_finite()))
            .then(|| Self(DMatrix::from_column_slice(width, width, values)))
    }

    /// The stored form: a row per axis of the embedding.
    pub fn get_values(&self) -> &[f32] {
        self.0.as_slice()
    }

    /// The same metric, for embeddings in the space of `fit`. Returns `None` if its axes are singular.
    pub fn with_population_fit(&self, fit: &PopulationFit) -> Option<Self> {
        let width = self.0.ncols();
        // Column-major order transposes the axes, which gives the map from the old space to the new.
        let inverse = DMatrix::from_column_slice(width, width, &fit.axes).try_inverse()?;
        Self::from_values((&self.0 * inverse).as_slice(), width)
    }

    /// A unit vector in the metric's space, or zeros.
    pub(crate) fn compute_direction(&self, vector: &[f32]) -> DVector<f32> {
        let mapped = &self.0 * DVector::from_column_slice(vector);
        &mapped / mapped.norm().max(1e-3)
    }
}
