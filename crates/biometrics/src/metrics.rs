//! Identification accuracy and equal error rates of a table of scores.

use std::fmt;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::eer::compute_equal_error_rate;

/// Recognition metrics. All are fractions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecognitionMetrics {
    /// Top-1 identification among all enrolled users.
    pub accuracy: f64,
    /// The equal error rate at one threshold, where a score may use every user's template.
    pub eer_closed: f64,
    /// The same, where a score uses the claimed user's template alone.
    pub eer: f64,
    /// `eer` with a threshold for each user, averaged.
    pub eer_per_user: f64,
}

impl fmt::Display for RecognitionMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            accuracy,
            eer_closed,
            eer,
            eer_per_user,
        } = self;
        write!(
            f,
            "accuracy {:.2}%, eer_closed {eer_closed:.4}, eer {eer:.4}, eer_per_user {eer_per_user:.4}",
            accuracy * 100.0
        )
    }
}

/// The score of every probe against every enrolled user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScoreTable {
    #[serde(rename = "users")]
    pub user_count: usize,
    /// The index of each probe's true user.
    #[serde(rename = "truth")]
    pub true_labels: Vec<usize>,
    /// A row per probe and a column per user. Higher is more similar.
    pub scores: Vec<f32>,
}

impl ScoreTable {
    pub fn compute_metrics(&self) -> RecognitionMetrics {
        // A tie for the top rank is not an identification.
        let is_identified = |(row, &truth): (&[f32], &usize)| {
            row.iter().filter(|&&score| score >= row[truth]).count() == 1
        };
        let identified_count = self
            .scores
            .chunks(self.user_count)
            .zip(&self.true_labels)
            .filter(|&pair| is_identified(pair))
            .count();
        let per_user: Vec<_> = (0..self.user_count)
            .into_par_iter()
            .filter_map(|user| self.compute_eer(user..user + 1))
            .collect();
        let compute_pooled_eer =
            |table: &Self| table.compute_eer(0..self.user_count).unwrap_or(f64::NAN);
        let (eer_closed, eer) = rayon::join(
            || compute_pooled_eer(&self.to_closed_set()),
            || compute_pooled_eer(self),
        );
        RecognitionMetrics {
            accuracy: identified_count as f64 / self.true_labels.len() as f64,
            eer_closed,
            eer,
            eer_per_user: per_user.iter().sum::<f64>() / per_user.len() as f64,
        }
    }

    /// Converts each row to closed-set log posteriors, by a log softmax.
    pub fn to_closed_set(&self) -> Self {
        let mut table = self.clone();
        for row in table.scores.chunks_mut(self.user_count) {
            let max_score = row.iter().copied().fold(f32::MIN, f32::max);
            let log_sum = row
                .iter()
                .map(|score| f64::from(score - max_score).exp())
                .sum::<f64>()
                .ln();
            row.iter_mut()
                .for_each(|score| *score = (f64::from(*score - max_score) - log_sum) as f32);
        }
        table
    }

    fn compute_eer(&self, users: std::ops::Range<usize>) -> Option<f64> {
        let (mut genuine, mut impostor) = (Vec::new(), Vec::new());
        for (row, &truth) in self.scores.chunks(self.user_count).zip(&self.true_labels) {
            for user in users.clone() {
                if user == truth {
                    &mut genuine
                } else {
                    &mut impostor
                }
                .push(row[user]);
            }
        }
        (!genuine.is_empty() && !impostor.is_empty())
            .then(|| compute_equal_error_rate(&mut genuine, &mut impostor))
    }
}
