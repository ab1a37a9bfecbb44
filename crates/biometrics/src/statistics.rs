//! Population statistics: adapt the PLDA model to a federation's users, from a noised sum.
//!
//! Two things are estimated: the shift of the population's centre, and the few directions in which
//! users vary much more than the model expects. The scatter between users is not estimated,
//! because it memorises their templates. A change that sampling and noise could explain is not
//! applied, because it would carry information about the members only.
//!
//! One client's statistics are its mean deviation from the model's centre, then the lower triangle
//! of its within-user scatter minus the identity. Each part is scaled to a norm of at most 1.

use std::f64::consts::SQRT_2;

use nalgebra::{DMatrix, DVector};
use rand::Rng;
use rand_distr::StandardNormal;

use crate::plda::Plda;
use crate::population::{FULL_WEIGHT_SAMPLE_COUNT, PopulationFit, UserMoments};
use crate::template::Embedding;

/// With fewer clients, the statistics describe individuals and not a population.
pub const MIN_STATISTICS_CLIENTS: usize = 20;

/// The largest L2 norm of one client's statistics before noise.
pub const STATISTICS_SENSITIVITY: f64 = SQRT_2;

/// The bound on their L2 norm after noise. In the smallest masked sum, that norm is about 11.
pub const STATISTICS_NORM_BOUND: f64 = 16.0;

/// The clipping norm of a user's deviation, in between-user standard deviations. 14 is typical.
const CENTRE_CLIP_NORM: f64 = 17.0;
/// The clipping norm (Frobenius) of a user's within-user scatter minus the identity.
const SCATTER_CLIP_NORM: f64 = 40.0;

/// The least standard deviation of the noise in a sum, in the units of the two clipping norms.
const CENTRE_NOISE_STD: f64 = 16.0;
const SCATTER_NOISE_STD: f64 = 4.0;

/// A shift of the centre is applied if its squared norm exceeds both of these: an absolute value,
/// and a multiple of its standard error.
const MIN_SQUARED_SHIFT: f64 = 8.0;
const MIN_SHIFT_Z_SCORE: f64 = 3.0;
/// Subtracted from each eigenvalue of the excess scatter, besides the largest that noise produces.
const EIGENVALUE_THRESHOLD: f64 = 1.0;

/// Keeps an axis on which users hardly differ from dominating a normalised deviation.
const MIN_BETWEEN_VARIANCE: f32 = 0.05;

/// The sum of the clients' statistics, with what is known of its noise.
#[derive(Clone, Debug, Default)]
pub struct StatisticsSum {
    pub values: Vec<f64>,
    pub client_count: f64,
    /// The sum over the clients of `1 / min_survivors`: the variance of their noise, in units of
    /// the least that a sum has.
    pub noise_variance_factor: f64,
}

impl StatisticsSum {
    /// The number of values that [`Self::into_vector`] appends.
    pub const TRAILER_LEN: usize = 2;

    /// Far above any honest value or noise level. It keeps the arithmetic finite.
    pub const MAX_MAGNITUDE: f64 = 1e12;

    /// Adds a sum over `client_count` clients, each of which sized its noise for `min_survivors`.
    pub fn add_partial_sum(
        &mut self,
        values: impl ExactSizeIterator<Item = f64>,
        client_count: usize,
        min_survivors: usize,
    ) {
        self.values.resize(values.len(), 0.0);
        for (sum, value) in self.values.iter_mut().zip(values) {
            *sum += value;
        }
        self.client_count += client_count as f64;
        self.noise_variance_factor += client_count as f64 / min_survivors as f64;
    }

    /// The stored and transmitted form.
    pub fn into_vector(mut self) -> Vec<f64> {
        self.values
            .extend([self.client_count, self.noise_variance_factor]);
        self.values
    }

    /// Parses [`Self::into_vector`]'s form. Returns `None` if its length does not match embeddings
    /// of `width` values, or if a value is out of range.
    pub fn from_vector(vector: &[f64], width: usize) -> Option<Self> {
        let (values, &[client_count, noise_variance_factor]) = vector.split_last_chunk()?;
        let is_valid = values.len() == count_statistics(width)
            && vector
                .iter()
                .all(|value| value.abs() <= Self::MAX_MAGNITUDE)
            && client_count >= 1.0
            && noise_variance_factor >= 0.0;
        is_valid.then(|| Self {
            values: values.into(),
            client_count,
            noise_variance_factor,
        })
    }

    /// Estimates the population relative to `plda`. Returns `None` if no change is significant.
    /// Differential privacy has added noise of `privacy_noise_std` to each value.
    pub fn fit_population(&self, plda: &Plda, privacy_noise_std: f64) -> Option<PopulationFit> {
        let (width, client_count) = (plda.get_between_variances().len(), self.client_count);
        let (deviations, triangle) = self.values.split_at(width);
        let compute_mean_noise_std = |client_noise_std: f64, clip_norm: f64| {
            let client_noise_std = client_noise_std * self.noise_variance_factor.sqrt();
            client_noise_std.hypot(privacy_noise_std * clip_norm) / client_count
        };

        let centre_noise_std = compute_mean_noise_std(CENTRE_NOISE_STD, CENTRE_CLIP_NORM);
        let shift = shrink_shift(
            DVector::from_column_slice(deviations) * (CENTRE_CLIP_NORM / client_count),
            centre_noise_std.powi(2) + 1.0 / client_count,
        );
        let excess = DMatrix::from_fn(width, width, |first, second| {
            let (row, column) = (first.max(second), first.min(second));
            triangle[row * (row + 1) / 2 + column] * SCATTER_CLIP_NORM
                / (get_triangle_factor(row, column) * client_count)
        });
        let scatter_noise_std = compute_mean_noise_std(SCATTER_NOISE_STD, SCATTER_CLIP_NORM);
        let excess = shrink_scatter(excess, scatter_noise_std);
        if shift.amax() == 0.0 && excess.amax() == 0.0 {
            return None;
        }
        // What varies within a user, such as the task, also varies between users' templates.
        let between = DVector::from_column_slice(plda.get_between_variances()).map(f64::from);
        Some(PopulationFit::from_moments(
            &shift.component_mul(&compute_between_std(plda)),
            DMatrix::identity(width, width) + &excess,
            &(DMatrix::from_diagonal(&between) + excess),
        ))
    }
}

/// The minimum client count that estimates the centre under noise of `noise_std` per summed value.
pub fn count_clients_for_statistics(noise_std: f64) -> usize {
    /// In between-user standard deviations. Shared equipment shifts the centre by about as much.
    const MAX_CENTRE_ERROR: f64 = 0.5;
    let client_count = (noise_std * CENTRE_CLIP_NORM / MAX_CENTRE_ERROR).ceil();
    (client_count as usize).max(MIN_STATISTICS_CLIENTS)
}

/// The number of values in one client's statistics, for embeddings of `width` values.
pub fn count_statistics(width: usize) -> usize {
    width + width * (width + 1) / 2
}

/// Adds one client's part of the noise of a sum over at least `min_survivors` clients.
pub fn add_statistics_noise(
    values: &mut [f32],
    width: usize,
    min_survivors: usize,
    rng: &mut impl Rng,
) {
    for (index, value) in values.iter_mut().enumerate() {
        let sum_std = match index < width {
            true => CENTRE_NOISE_STD / CENTRE_CLIP_NORM,
            false => SCATTER_NOISE_STD / SCATTER_CLIP_NORM,
        };
        let client_std = sum_std / (min_survivors as f64).sqrt();
        *value += (client_std * rng.sample::<f64, _>(StandardNormal)) as f32;
    }
}

/// The factor of a matrix entry in the stored triangle, which gives both the same norm.
fn get_triangle_factor(row: usize, column: usize) -> f64 {
    if row == column { 1.0 } else { SQRT_2 }
}

fn compute_between_std(plda: &Plda) -> DVector<f64> {
    DVector::from_column_slice(plda.get_between_variances())
        .map(|variance| f64::from(variance.max(MIN_BETWEEN_VARIANCE)).sqrt())
}

/// Returns one user's statistics, or zeros if `samples` are not finite: validation then rejects
/// the network. `samples` must not be empty.
pub fn compute_user_statistics(plda: &Plda, samples: &[Embedding]) -> Vec<f32> {
    let width = plda.get_between_variances().len();
    let UserMoments { mean, residuals } = UserMoments::from_samples(samples);
    let deviation = mean.component_div(&compute_between_std(plda)) / CENTRE_CLIP_NORM;

    // A sample that lies unusually far from its user's mean counts for less.
    let max_residual_norm = (3.0 * width as f64).sqrt();
    let capped = (residuals.column_iter()).map(|column| column.cap_magnitude(max_residual_norm));
    let residuals = DMatrix::from_columns(&capped.collect::<Vec<_>>());
    let degrees_of_freedom = samples.len() - 1;
    let excess = (&residuals * residuals.transpose()
        - DMatrix::identity(width, width) * degrees_of_freedom as f64)
        / (degrees_of_freedom.max(FULL_WEIGHT_SAMPLE_COUNT) as f64 * SCATTER_CLIP_NORM);
    let (deviation, excess) = (deviation.cap_magnitude(1.0), excess.cap_magnitude(1.0));

    let mut values = deviation.as_slice().to_vec();
    for row in 0..width {
        values.extend(
            (0..=row).map(|column| excess[(row, column)] * get_triangle_factor(row, column)),
        );
    }
    if !values.iter().all(|value| value.is_finite()) {
        values.fill(0.0);
    }
    values.into_iter().map(|value| value as f32).collect()
}

/// The James-Stein estimate of a `shift` that has `error_variance` on each axis, or zero.
fn shrink_shift(shift: DVector<f64>, error_variance: f64) -> DVector<f64> {
    let (width, squared_norm) = (shift.len() as f64, shift.norm_squared());
    let signal = squared_norm - width * error_variance;
    let standard_error = (2.0 * width).sqrt() * error_variance;
    let is_significant = signal > MIN_SQUARED_SHIFT.max(MIN_SHIFT_Z_SCORE * standard_error);
    shift
        * if is_significant {
            signal / squared_norm
        } else {
            0.0
        }
}

/// Soft-thresholds the eigenvalues of `excess`, whose diagonal has noise of `noise_std`.
fn shrink_scatter(excess: DMatrix<f64>, noise_std: f64) -> DMatrix<f64> {
    // The edge of Wigner's semicircle.
    let noise_edge = noise_std * (2.0 * excess.nrows() as f64).sqrt();
    let mut eigen = excess.symmetric_eigen();
    (eigen.eigenvalues)
        .apply(|value| *value = (*value - noise_edge - EIGENVALUE_THRESHOLD).max(0.0));
    eigen.recompose()
}
