//! LIBSVM's classifier with an RBF kernel: one-vs-one over the users.

use fed_biometrics::ScoreTable;
use fed_keystrokes::Corpus;
use libsvm_rs::{SvmNode, SvmParameter, SvmProblem};
use nalgebra::DMatrix;
use rayon::prelude::*;

use super::features::Features;
use super::labels::{build_score_table, get_labels};

const PENALTY: f64 = 10.0;
/// The kernel's gamma, times the training samples' total variance.
const GAMMA_SCALE: f64 = 0.3;

/// A user's score is their minimum pairwise margin, which has fewer ties than a vote count.
pub fn score_svm(train: &Corpus, test: &Corpus) -> ScoreTable {
    let features = Features::extract(train, test);
    let problem = SvmProblem {
        labels: get_labels(train)
            .into_iter()
            .map(|user| user as f64)
            .collect(),
        instances: to_svm_nodes(&features.train),
    };
    let parameters = SvmParameter {
        c: PENALTY,
        gamma: GAMMA_SCALE / features.train.column_variance().sum().max(1.0),
        ..SvmParameter::default()
    };
    libsvm_rs::set_quiet(true);
    let model = libsvm_rs::train::svm_train(&problem, &parameters);

    let user_count = train.users.len();
    let score = |sample: Vec<SvmNode>| {
        let mut margins = vec![0.0; user_count * (user_count - 1) / 2];
        libsvm_rs::predict::predict_values(&model, &sample, &mut margins);
        let pairs = (0..user_count)
            .flat_map(|first| (first + 1..user_count).map(move |second| (first, second)));
        let mut scores = vec![f32::INFINITY; user_count];
        for ((first, second), margin) in pairs.zip(margins) {
            for (class, margin) in [(first, margin), (second, -margin)] {
                let score = &mut scores[model.label[class] as usize];
                *score = score.min(margin as f32);
            }
        }
        scores
    };
    let scores: Vec<f32> = to_svm_nodes(&features.test)
        .into_par_iter()
        .flat_map_iter(score)
        .collect();
    build_score_table(test, scores)
}

fn to_svm_nodes(samples: &DMatrix<f64>) -> Vec<Vec<SvmNode>> {
    let node = |(index, value)| SvmNode { index, value };
    samples
        .column_iter()
        .map(|sample| (1..).zip(sample.iter().copied()).map(node).collect())
        .collect()
}
