//! The test samples, full-length and truncated, so that one pass scores every length.

use fed_biometrics::ScoreTable;
use fed_keystrokes::{Corpus, Sample};

const PREFIX_LENGTHS: [usize; 7] = [10, 25, 50, 100, 250, 500, 1000];

pub struct Probes {
    /// For each test sample: its prefix of each length, then the sample itself.
    pub corpus: Corpus,
    /// The prefix lengths, then the median length of a full sample.
    lengths: Vec<usize>,
}

impl Probes {
    pub fn new(test: &Corpus) -> Self {
        let mut sample_lengths: Vec<usize> = test
            .iter_samples()
            .map(|sample| sample.presses.len())
            .collect();
        sample_lengths.sort_unstable();
        let median = sample_lengths[sample_lengths.len() / 2];
        let mut lengths: Vec<usize> = PREFIX_LENGTHS
            .into_iter()
            .filter(|&length| length < median)
            .collect();
        let mut corpus = test.clone();
        for user in &mut corpus.users {
            for sample in std::mem::take(&mut user.samples) {
                let take_prefix = |&length: &usize| Sample {
                    presses: sample.presses.iter().copied().take(length).collect(),
                };
                user.samples.extend(lengths.iter().map(take_prefix));
                user.samples.push(sample);
            }
        }
        lengths.push(median);
        Self { corpus, lengths }
    }

    /// Splits the scores of all probes into those of the full samples, and the accuracy at each length.
    pub fn split_scores(&self, table: &ScoreTable) -> (ScoreTable, Vec<(usize, f64)>) {
        let length_count = self.lengths.len();
        let select_scores = |length_index: usize| ScoreTable {
            user_count: table.user_count,
            true_labels: table
                .true_labels
                .iter()
                .skip(length_index)
                .step_by(length_count)
                .copied()
                .collect(),
            scores: table
                .scores
                .chunks(table.user_count)
                .skip(length_index)
                .step_by(length_count)
                .flatten()
                .copied()
                .collect(),
        };
        let accuracies = (0..length_count).map(|length_index| {
            (
                self.lengths[length_index],
                select_scores(length_index).compute_metrics().accuracy,
            )
        });
        (select_scores(length_count - 1), accuracies.collect())
    }
}

#[cfg(test)]
mod tests {
    use fed_keystrokes::Synthetic;

    use super::*;

    #[test]
    fn accuracy_is_computed_per_prefix_length() {
        let test = Synthetic {
            users: 2,
            samples_per_user: 3..=3,
            ..Synthetic::default()
        }
        .generate();
        let probes = Probes::new(&test);
        // Only probes of at least 50 keys are identified correctly.
        let mut table = ScoreTable {
            user_count: 2,
            true_labels: Vec::new(),
            scores: Vec::new(),
        };
        for (label, user) in probes.corpus.users.iter().enumerate() {
            for sample in &user.samples {
                table.true_labels.push(label);
                table.scores.extend(
                    [0, 1].map(|user| f32::from((user == label) == (sample.presses.len() >= 50))),
                );
            }
        }
        let (full_length, by_length) = probes.split_scores(&table);
        assert_eq!(full_length.true_labels, [0, 0, 0, 1, 1, 1]);
        assert_eq!(by_length, [(10, 0.0), (25, 0.0), (50, 1.0), (100, 1.0)]);
    }
}
