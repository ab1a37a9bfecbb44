//! Scores every probe against every enrolled user.

use std::collections::HashMap;

use fed_biometrics::{Embedding, MAX_WINDOW_LEN, RecognitionMetrics, ScoreTable, Template};
use fed_keystrokes::Corpus;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::inference::group_by_user;
use crate::model::Model;
use crate::scorer::Scorer;

/// A network's outputs, grouped by user. They are valid for every model that differs only in its
/// scorer and its timing head.
pub enum ModelOutputs {
    Logits(ScoreTable),
    Embeddings {
        enrolled: Vec<Vec<Embedding>>,
        probes: Vec<Vec<Embedding>>,
    },
}

/// The fields of a [`ComparisonScore`](fed_biometrics::ComparisonScore), for every pair.
pub struct ScoreTables {
    pub ratios: ScoreTable,
    pub margins: ScoreTable,
}

/// Both corpora have the same users, in the same order.
pub fn evaluate_model(
    model: &Model,
    enrolled: &Corpus,
    probes: &Corpus,
) -> Result<RecognitionMetrics> {
    Ok(model
        .compute_score_table(enrolled, probes)?
        .compute_metrics())
}

impl Model {
    /// A classifier is scored by its logits, and any other model against templates of `enrolled`.
    pub fn compute_score_table(&self, enrolled: &Corpus, probes: &Corpus) -> Result<ScoreTable> {
        self.score_outputs(
            &self.compute_corpus_outputs(enrolled, probes)?,
            enrolled,
            probes,
        )
    }

    /// The ratios of [`Self::compare_outputs`].
    pub fn score_outputs(
        &self,
        outputs: &ModelOutputs,
        enrolled: &Corpus,
        probes: &Corpus,
    ) -> Result<ScoreTable> {
        let scorer = self.get_scorer();
        if self.is_classifier() || (!self.has_timing_head() && scorer.get_fitted_fusion().is_none())
        {
            return scorer.score_outputs(outputs);
        }
        Ok(self.compare_outputs(outputs, enrolled, probes)?.ratios)
    }

    /// Scores the `outputs` of these corpora, which stay valid while only the scorer and the timing
    /// head change. The rule is [`Self::compare_probe`]'s, but a long sample has no segments, and
    /// its windows are averaged before they are scored.
    pub fn compare_outputs(
        &self,
        outputs: &ModelOutputs,
        enrolled: &Corpus,
        probes: &Corpus,
    ) -> Result<ScoreTables> {
        let ModelOutputs::Embeddings {
            enrolled: enrolled_outputs,
            probes: probe_outputs,
        } = outputs
        else {
            return Err(Error::Mismatch(
                "a classifier has no templates and no threshold".into(),
            ));
        };
        let (scorer, fusion) = (self.get_scorer(), self.get_scorer().get_fusion());
        let mut embeddings = scorer.whiten_outputs(&probe_outputs.concat())?;
        if embeddings.len() != probes.count_samples()
            || enrolled_outputs.len() != enrolled.users.len()
        {
            return Err(Error::Mismatch(
                "the outputs are not those of the corpora".into(),
            ));
        }
        for embedding in &mut embeddings {
            embedding.key_count = embedding.key_count.min(MAX_WINDOW_LEN as f32);
        }
        // A user without enrolment keystrokes matches nothing.
        let columns = Vec::from_iter((0..enrolled.users.len()).filter(|&user| {
            enrolled_outputs[user]
                .iter()
                .any(|output| output.key_count > 0.0)
        }));
        let users = columns.par_iter().map(|&user| {
            let samples = enrolled.users[user]
                .samples
                .iter()
                .map(|sample| &*sample.presses);
            self.enrol_user(
                &scorer.whiten_outputs(&enrolled_outputs[user])?,
                &Vec::from_iter(samples),
            )
        });
        let scores = self.compare_pairs(
            &users.collect::<Result<Vec<_>>>()?,
            &Vec::from_iter(probes.iter_samples().map(|sample| &*sample.presses)),
            &embeddings,
            |terms| fusion.needs_timing(terms),
            |terms| {
                let score = fusion.compute_score(terms, self.has_timing_head());
                [score.ratio, score.margin]
            },
        )?;
        let [ratios, margins] = [0, 1].map(|field| {
            let user_count = enrolled.users.len();
            let mut table = vec![f32::MIN; embeddings.len() * user_count];
            for (&column, scores) in columns.iter().zip(&scores) {
                for (row, score) in table.chunks_mut(user_count).zip(scores) {
                    row[column] = score[field];
                }
            }
            ScoreTable {
                user_count,
                true_labels: list_user_indices(probe_outputs),
                scores: table,
            }
        });
        Ok(ScoreTables { ratios, margins })
    }

    pub fn compute_corpus_outputs(
        &self,
        enrolled: &Corpus,
        probes: &Corpus,
    ) -> Result<ModelOutputs> {
        if probes.users.len() < 2 || probes.count_samples() == 0 {
            return Err(Error::Mismatch(
                "scoring needs at least 2 users and 1 test sample".into(),
            ));
        }
        let compute_outputs = |corpus: &Corpus| {
            let outputs = self.compute_outputs(&corpus.iter_samples().collect::<Vec<_>>());
            outputs.map(|outputs| group_by_user(outputs, corpus))
        };
        if !self.get_config().is_classifier() {
            let (enrolled, probes) = (compute_outputs(enrolled)?, compute_outputs(probes)?);
            return Ok(ModelOutputs::Embeddings { enrolled, probes });
        }
        let (columns, logits) = (
            find_label_indices(self.get_labels(), probes)?,
            compute_outputs(probes)?,
        );
        Ok(ModelOutputs::Logits(ScoreTable {
            user_count: columns.len(),
            true_labels: list_user_indices(&logits),
            scores: (logits.iter().flatten())
                .flat_map(|row| columns.iter().map(|&column| row.vector[column]))
                .collect(),
        }))
    }
}

impl Scorer {
    /// The PLDA scores alone.
    pub fn score_outputs(&self, outputs: &ModelOutputs) -> Result<ScoreTable> {
        let (enrolled, probes) = match outputs {
            ModelOutputs::Logits(table) => return Ok(table.clone()),
            ModelOutputs::Embeddings { enrolled, probes } => (enrolled, probes),
        };
        let templates = enrolled
            .par_iter()
            .map(|outputs| Ok(Template::from_embeddings(&self.whiten_outputs(outputs)?)));
        let templates: Vec<_> = templates.collect::<Result<_>>()?;
        let samples = self.whiten_outputs(&probes.concat())?;
        let mut scores = vec![0.0; samples.len() * templates.len()];
        scores
            .par_chunks_mut(templates.len())
            .zip(&samples)
            .for_each(|(row, sample)| {
                row.iter_mut()
                    .zip(&templates)
                    .for_each(|(score, template)| *score = self.compute_score(template, sample));
            });
        Ok(ScoreTable {
            user_count: templates.len(),
            true_labels: list_user_indices(probes),
            scores,
        })
    }
}

/// Returns the index in `labels` of each user of `corpus`.
pub fn find_label_indices(labels: &[String], corpus: &Corpus) -> Result<Vec<usize>> {
    let rows: HashMap<_, _> = labels.iter().zip(0..).collect();
    let rows = corpus
        .users
        .iter()
        .map(|user| rows.get(&user.name).copied());
    rows.collect::<Option<_>>().ok_or_else(|| {
        Error::Mismatch("the data has a user that is not among the classifier's labels; use the corpus that it was trained on".into())
    })
}

fn list_user_indices(users: &[Vec<Embedding>]) -> Vec<usize> {
    let users = users.iter().enumerate();
    users
        .flat_map(|(user, samples)| std::iter::repeat_n(user, samples.len()))
        .collect()
}
