//! Class labels: a user's index in the corpus.

use fed_biometrics::ScoreTable;
use fed_keystrokes::Corpus;

/// Returns the label of each sample.
pub fn get_labels(corpus: &Corpus) -> Vec<usize> {
    let users = corpus.users.iter().enumerate();
    users
        .flat_map(|(index, user)| vec![index; user.samples.len()])
        .collect()
}

/// `scores` has each test sample's score for each user.
pub fn build_score_table(test: &Corpus, scores: impl IntoIterator<Item = f32>) -> ScoreTable {
    ScoreTable {
        user_count: test.users.len(),
        true_labels: get_labels(test),
        scores: scores.into_iter().collect(),
    }
}
