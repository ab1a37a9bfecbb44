//! Estimates a population's mean and scatter matrices, and diagonalises them for PLDA.

use nalgebra::{DMatrix, DVector};

use crate::template::{Embedding, Template};

/// A user with fewer degrees of freedom has proportionally less weight in the within-user scatter.
pub const FULL_WEIGHT_SAMPLE_COUNT: usize = 30;

/// One user's samples, as their mean and the residuals.
pub struct UserMoments {
    pub mean: DVector<f64>,
    /// A column per sample, divided by the standard deviation that its length implies.
    pub residuals: DMatrix<f64>,
}

impl UserMoments {
    /// `samples` must not be empty.
    pub fn from_samples(samples: &[Embedding]) -> Self {
        let to_column = |values: &[f32]| DVector::from_column_slice(values).map(f64::from);
        let mean = to_column(&Template::from_unordered_embeddings(samples).mean);
        let residuals = samples.iter().map(|sample| {
            (to_column(&sample.vector) - &mean) / f64::from(sample.compute_noise_variance()).sqrt()
        });
        Self {
            residuals: DMatrix::from_columns(&residuals.collect::<Vec<_>>()),
            mean,
        }
    }
}

/// The map `(x - centre) * axes` from the current whitened space to that of a new population.
pub struct PopulationFit {
    pub centre: Vec<f32>,
    /// A square matrix in row-major order, with a column per new axis.
    pub axes: Vec<f32>,
    /// The between-user variance of each new axis, in decreasing order.
    pub between: Vec<f32>,
}

impl PopulationFit {
    /// Fits the population to `users`. Returns `None` unless some user has two samples.
    ///
    /// The result memorises their templates, so it is only for pretraining on public data. A
    /// federation uses [`StatisticsSum::fit_population`](crate::StatisticsSum::fit_population).
    pub fn from_users(users: &[Vec<Embedding>]) -> Option<Self> {
        let width = users.iter().flatten().next()?.vector.len();
        let (mut user_count, mut within_weight, mut centre) = (0.0, 0.0, DVector::zeros(width));
        let (mut between, mut within) =
            (DMatrix::zeros(width, width), DMatrix::zeros(width, width));
        for samples in users.iter().filter(|samples| !samples.is_empty()) {
            let UserMoments { mean, residuals } = UserMoments::from_samples(samples);
            let degrees_of_freedom = samples.len() - 1;
            let weight = 1.0 / degrees_of_freedom.max(FULL_WEIGHT_SAMPLE_COUNT) as f64;
            within.gemm(weight, &residuals, &residuals.transpose(), 1.0);
            between.ger(1.0, &mean, &mean, 1.0);
            centre += mean;
            user_count += 1.0;
            within_weight += weight * degrees_of_freedom as f64;
        }
        if within_weight == 0.0 {
            return None;
        }
        centre /= user_count;
        let between = between / user_count - &centre * centre.transpose();
        Some(Self::from_moments(
            &centre,
            within / within_weight,
            &between,
        ))
    }

    /// Finds the axes along which `within` is the identity and `between` is diagonal.
    pub(crate) fn from_moments(
        centre: &DVector<f64>,
        within: DMatrix<f64>,
        between: &DMatrix<f64>,
    ) -> Self {
        let floor = (1e-4 * within.diagonal().mean()).max(1e-12);
        let within = within.symmetric_eigen();
        let scales = within
            .eigenvalues
            .map(|value| 1.0 / value.max(floor).sqrt());
        let whitening = within.eigenvectors * DMatrix::from_diagonal(&scales);
        let eigen = (whitening.transpose() * between * &whitening).symmetric_eigen();
        let mut order: Vec<_> = (0..between.nrows()).collect();
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let axes = whitening * eigen.eigenvectors.select_columns(&order);
        let variances = order.iter().map(|&axis| eigen.eigenvalues[axis].max(1e-3));
        Self {
            centre: centre.iter().map(|&value| value as f32).collect(),
            axes: axes.transpose().iter().map(|&value| value as f32).collect(),
            between: variances.map(|variance| variance as f32).collect(),
        }
    }
}
