//! Runs the network on samples of any length.

use candle_core::Tensor;
use fed_biometrics::{Embedding, Segment, build_segments, split_evenly, split_windows};
use fed_kernels::Dropout;
use fed_keystrokes::{Corpus, Press, Sample};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::input::batch::{Batch, compute_keystroke_weights};
use crate::model::Model;

/// Enough keystrokes per batch for efficient matrix products, and few enough to stay in cache.
const BATCH_KEYSTROKE_COUNT: usize = 800;

/// Returns the embeddings of the windows of all `samples`, concatenated.
pub fn embed_windows(model: &Model, samples: &[&[Press]]) -> Result<Vec<Embedding>> {
    let windows = Vec::from_iter(samples.iter().flat_map(|presses| split_windows(presses)));
    model.embed_samples(&Vec::from_iter(&windows))
}

/// Returns the overlapping segments of a long sample, each with its embedding.
pub fn embed_segments(model: &Model, presses: &[Press]) -> Result<Vec<Segment>> {
    build_segments(model.get_scorer(), presses, |chunks| {
        model.embed_samples(chunks)
    })
}

impl Model {
    /// The maximum keystroke count of one network input. Longer samples are split into chunks.
    pub fn get_max_chunk_len(&self) -> usize {
        self.get_config().get_max_chunk_len()
    }

    /// The differentiable forward pass: a row of logits, or an embedding before whitening, for each
    /// of `chunks`. None may be empty.
    pub fn forward(&self, chunks: &[impl AsRef<[Press]>], dropout: Dropout) -> Result<Tensor> {
        self.network.forward(&self.build_batch(chunks), dropout)
    }

    /// As [`Self::forward`], for the rich key encoder's term of the output alone.
    pub fn forward_key_encoder(&self, chunks: &[Vec<Press>], dropout: Dropout) -> Result<Tensor> {
        let output = self
            .network
            .forward_key_encoder(&Batch::without_tokens(chunks), dropout);
        output.ok_or_else(|| Error::Mismatch("model.key_encoder is not \"rich\"".into()))?
    }

    /// Returns whitened embeddings. An empty sample has a key count of 0, and scores near zero.
    pub fn embed_samples(&self, samples: &[&Sample]) -> Result<Vec<Embedding>> {
        if self.is_classifier() {
            let problem = "this model is a classifier of fixed users and computes no embeddings; use a model trained with the default config";
            return Err(Error::Mismatch(problem.into()));
        }
        self.get_scorer()
            .whiten_outputs(&self.compute_outputs(samples)?)
    }

    /// Returns the embeddings of all samples, grouped by user.
    pub fn embed_corpus(&self, corpus: &Corpus) -> Result<Vec<Vec<Embedding>>> {
        let embeddings = self.embed_samples(&corpus.iter_samples().collect::<Vec<_>>())?;
        Ok(group_by_user(embeddings, corpus))
    }

    /// The network's output for each sample, before whitening: the weighted mean over its chunks.
    pub fn compute_outputs(&self, samples: &[&Sample]) -> Result<Vec<Embedding>> {
        match &self.output_cache {
            Some(cache) => cache.get_or_compute(samples, || self.run_network(samples)),
            None => self.run_network(samples),
        }
    }

    fn run_network(&self, samples: &[&Sample]) -> Result<Vec<Embedding>> {
        let chunks = samples.iter().enumerate().flat_map(|(index, sample)| {
            split_evenly(&sample.presses, self.get_max_chunk_len()).map(move |chunk| (index, chunk))
        });
        let (sample_indices, chunks): (Vec<usize>, Vec<&[Press]>) = chunks.unzip();
        let rows = self.map_batches(&chunks, |batch| {
            Ok(self.network.forward(batch, Dropout::OFF)?.to_vec2()?)
        })?;
        let mut means = vec![
            Embedding {
                vector: vec![0.0; self.get_output_width()],
                key_count: 0.0
            };
            samples.len()
        ];
        for ((sample_index, chunk), row) in sample_indices.into_iter().zip(chunks).zip(rows) {
            let (mean, keys): (_, f32) = (
                &mut means[sample_index],
                compute_keystroke_weights(chunk).sum(),
            );
            mean.key_count += keys;
            let weight = keys / mean.key_count;
            mean.vector
                .iter_mut()
                .zip(row)
                .for_each(|(mean, value)| *mean += (value - *mean) * weight);
        }
        Ok(means)
    }

    /// The embedding layer's output: for each sample, a row per token, flattened.
    pub fn embed_tokens(&self, samples: &[&Sample]) -> Result<Vec<Vec<f32>>> {
        if samples.iter().any(|sample| sample.presses.is_empty()) {
            return Err(Error::Mismatch("a sample has no keystrokes".into()));
        }
        let samples: Vec<&[Press]> = samples.iter().map(|sample| &*sample.presses).collect();
        self.map_batches(&samples, |batch| {
            let rows = self.network.forward_embedding_layer(batch)?;
            let extract_sample = |range: &std::ops::Range<usize>| {
                Ok(rows
                    .narrow(0, range.start, range.len())?
                    .flatten_all()?
                    .to_vec1()?)
            };
            batch.token_ranges.iter().map(extract_sample).collect()
        })
    }

    pub fn get_token_width(&self) -> usize {
        2 * self.get_config().bert.hidden_size
    }

    fn map_batches(
        &self,
        chunks: &[&[Press]],
        compute_rows: impl Fn(&Batch) -> Result<Vec<Vec<f32>>> + Sync,
    ) -> Result<Vec<Vec<f32>>> {
        let (mut batches, mut start, mut keys) = (Vec::new(), 0, 0);
        for (index, chunk) in chunks.iter().enumerate() {
            keys += chunk.len();
            if keys >= BATCH_KEYSTROKE_COUNT || index + 1 == chunks.len() {
                batches.push(&chunks[start..=index]);
                (start, keys) = (index + 1, 0);
            }
        }
        let results: Vec<_> = batches
            .par_iter()
            .map(|chunks| compute_rows(&self.build_batch(chunks)))
            .collect::<Result<_>>()?;
        Ok(results.into_iter().flatten().collect())
    }
}

/// Groups `embeddings`, one for each sample of `corpus`, by user.
pub fn group_by_user(embeddings: Vec<Embedding>, corpus: &Corpus) -> Vec<Vec<Embedding>> {
    let mut embeddings = embeddings.into_iter();
    let users = corpus.users.iter();
    users
        .map(|user| embeddings.by_ref().take(user.samples.len()).collect())
        .collect()
}
