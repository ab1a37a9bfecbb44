//! Nearest-mean baselines: scaled Manhattan distance and linear discriminant analysis.

use fed_biometrics::ScoreTable;
use fed_keystrokes::Corpus;
use nalgebra::DMatrix;

use super::features::Features;
use super::labels::build_score_table;

/// Added to each variance, which is about one: many features are nearly collinear.
const RIDGE: f64 = 0.08;

pub fn score_manhattan(train: &Corpus, test_corpus: &Corpus) -> ScoreTable {
    let Features { test, means, .. } = Features::extract(train, test_corpus);
    let scores = test.column_iter().flat_map(|sample| {
        means
            .column_iter()
            .map(move |mean| -sample.zip_fold(&mean, 0.0, |sum, a, b| sum + (a - b).abs()) as f32)
    });
    build_score_table(test_corpus, scores)
}

/// Scores by the log-likelihood ratio of a user's Gaussian, with the pooled within-user covariance,
/// to the population's Gaussian.
pub fn score_lda(train: &Corpus, test_corpus: &Corpus) -> ScoreTable {
    let Features {
        train,
        test,
        means,
        residuals,
    } = Features::extract(train, test_corpus);
    let (within, total) = (compute_whitening(&residuals), compute_whitening(&train));
    let (samples, means, population_whitened) = (&within * &test, within * means, total * test);
    let scores = samples
        .column_iter()
        .zip(population_whitened.column_iter())
        .flat_map(|(sample, population_whitened)| {
            let population_distance = population_whitened.norm_squared();
            means.column_iter().map(move |mean| {
                (0.5 * (population_distance - sample.metric_distance(&mean).powi(2))) as f32
            })
        });
    build_score_table(test_corpus, scores)
}

/// Returns the linear map that gives these centred columns unit covariance.
fn compute_whitening(columns: &DMatrix<f64>) -> DMatrix<f64> {
    let identity = DMatrix::identity(columns.nrows(), columns.nrows());
    let covariance = columns * columns.transpose() / columns.ncols() as f64 + &identity * RIDGE;
    let root = covariance
        .cholesky()
        .expect("the ridge makes it positive definite");
    root.l().solve_lower_triangular_unchecked(&identity)
}
