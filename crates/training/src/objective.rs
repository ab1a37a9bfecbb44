//! The loss of each step: cross-entropy for a shared classifier, the likelihood for a timing head,
//! and InfoNCE for an embedding network.

use candle_core::Tensor;
use fed_biometrics::split_evenly;
use fed_config::RunConfig;
use fed_kernels::{Block, Chain, CrossEntropy, Dropout, L2Normalize};
use fed_keystrokes::{Corpus, Press};
use fed_model::{Error, Model, Result, find_label_indices, get_device};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::augment::{TimingAugmentation, crop_randomly};
use crate::likelihood::{Episode, KEYS_PER_BATCH_UNIT, compute_likelihood_loss};
use crate::rng::create_step_rng;

/// InfoNCE's inverse temperature.
const INVERSE_TEMPERATURE: f32 = 24.0;

/// As long as the longest crops of pretraining.
const MAX_CROP_LEN: usize = 100;

/// The units of a batch that share one template of the timing head.
const MAX_EPISODE_BATCH_SIZE: usize = 8;

/// Multiplies a config's learning rate for the timing head, so that one config suits models with and
/// without that head.
const TIMING_HEAD_LEARNING_RATE_FACTOR: f32 = 3.0;

/// A corpus, split into network inputs, with the settings of its loss.
pub struct Objective<'a> {
    /// Each user's label and chunks.
    user_chunks: Vec<(usize, Vec<&'a [Press]>)>,
    /// A classifier's chunks and labels, in the order of the current epoch.
    epoch_order: Vec<(&'a [Press], usize)>,
    trains_timing_head: bool,
    batch_size: usize,
    dropout: f32,
    seed: u64,
}

impl<'a> Objective<'a> {
    pub fn new(
        model: &Model,
        run_config: &RunConfig,
        corpus: &'a Corpus,
        batch_size: usize,
        seed: u64,
    ) -> Result<Self> {
        let labels = match model.is_classifier() {
            true => find_label_indices(model.get_labels(), corpus)?,
            false => (0..corpus.users.len()).collect(),
        };
        let chunks = corpus.users.iter().map(|user| {
            user.samples
                .iter()
                .flat_map(|sample| split_evenly(&sample.presses, model.get_max_chunk_len()))
                .collect::<Vec<_>>()
        });
        let user_chunks: Vec<_> = labels
            .into_iter()
            .zip(chunks)
            .filter(|(_, chunks)| !chunks.is_empty())
            .collect();
        if user_chunks.is_empty() {
            return Err(Error::Mismatch("the training set has no keystrokes".into()));
        }
        let epoch_order = user_chunks
            .iter()
            .flat_map(|(label, chunks)| chunks.iter().map(|chunk| (*chunk, *label)))
            .collect();
        Ok(Self {
            user_chunks,
            epoch_order,
            trains_timing_head: model.get_trainable_set(run_config).is_timing_head,
            batch_size,
            dropout: run_config.training.dropout,
            seed,
        })
    }

    pub fn count_steps_per_epoch(&self) -> usize {
        self.epoch_order.len().div_ceil(self.batch_size)
    }

    pub fn scale_learning_rate(&self, configured_rate: f32) -> f32 {
        match self.trains_timing_head {
            true => configured_rate * TIMING_HEAD_LEARNING_RATE_FACTOR,
            false => configured_rate,
        }
    }

    /// Steps must come in order, from 0.
    pub fn compute_loss(&mut self, model: &Model, step: usize) -> Result<Tensor> {
        let mut rng = create_step_rng(self.seed, step);
        if self.trains_timing_head {
            // A discriminative term against synthetic impostors raises the error on real ones.
            return compute_likelihood_loss(model, &self.sample_episodes(&mut rng), 0.0);
        }
        let dropout = Dropout::new(self.dropout, rng.random());
        if model.is_classifier() {
            let batch_index = step % self.count_steps_per_epoch();
            if batch_index == 0 {
                self.epoch_order.shuffle(&mut rng);
            }
            let batch = self
                .epoch_order
                .chunks(self.batch_size)
                .nth(batch_index)
                .expect("within the epoch");
            let (chunks, labels): (Vec<&[Press]>, _) = batch.iter().copied().unzip();
            let logits = model.forward(&chunks, dropout)?;
            return Ok(CrossEntropy::from_labels(labels).apply(&logits)?);
        }
        let outputs = model.forward(&self.sample_pairs(&mut rng), dropout)?;
        compute_info_nce(model, &outputs)
    }

    /// Each episode is of another user, until the users run out.
    fn sample_episodes(&self, rng: &mut impl Rng) -> Vec<Episode> {
        let count = self.batch_size.div_ceil(MAX_EPISODE_BATCH_SIZE);
        let probe_key_count = KEYS_PER_BATCH_UNIT * self.batch_size.div_ceil(count);
        let users: Vec<_> = self.user_chunks.choose_multiple(rng, count).collect();
        (users.iter().cycle().take(count))
            .map(|(_, chunks)| Episode::draw_synthetic_user(&chunks.concat(), probe_key_count, rng))
            .collect()
    }

    /// Samples two chunks for each of several users: all first chunks, then all second chunks.
    ///
    /// If there are too few users, pairs are reused with a timing augmentation as synthetic users.
    /// Their text is then identical, and no fixed negatives bias every client in the same
    /// direction.
    fn sample_pairs(&self, rng: &mut impl Rng) -> Vec<Vec<Press>> {
        let count = (self.batch_size / 2).max(2);
        let user_chunks: Vec<_> = self.user_chunks.choose_multiple(rng, count).collect();
        let real_pairs: Vec<[&[Press]; 2]> = user_chunks
            .iter()
            .map(|(_, chunks)| sample_two_chunks(chunks, rng))
            .collect();
        let mut views = [Vec::new(), Vec::new()];
        for (index, pair) in real_pairs.iter().cycle().take(count).enumerate() {
            let augmentation =
                (index >= real_pairs.len()).then(|| TimingAugmentation::from_rng(rng));
            for (view, chunk) in views.iter_mut().zip(pair) {
                let mut presses = crop_randomly(chunk, MAX_CROP_LEN, rng);
                augmentation
                    .iter()
                    .for_each(|augmentation| augmentation.apply(&mut presses));
                view.push(presses);
            }
        }
        views.concat()
    }
}

fn sample_two_chunks<'a>(chunks: &[&'a [Press]], rng: &mut impl Rng) -> [&'a [Press]; 2] {
    let first = chunks[0];
    chunks
        .choose_multiple_array(rng)
        .unwrap_or([&first[..first.len().div_ceil(2)], &first[first.len() / 2..]])
}

/// Symmetric InfoNCE in the scorer's whitened space.
fn compute_info_nce(model: &Model, outputs: &Tensor) -> Result<Tensor> {
    let scorer = model.get_scorer();
    let axis_weights = scorer
        .get_between_variances()
        .iter()
        .map(|between| (between / (between + 1.0)).sqrt());
    let weighted = scorer
        .whiten_tensor(outputs)?
        .broadcast_mul(&Tensor::from_iter(axis_weights, get_device())?)?;
    let views = Chain::from_block(L2Normalize)
        .apply(&weighted)?
        .chunk(2, 0)?;
    let cosines = views[0].matmul(&views[1].t()?)?;
    let count = cosines.dim(0)?;
    let labels = (0..count).chain(0..count).collect();
    Ok(CrossEntropy {
        labels,
        scale: INVERSE_TEMPERATURE,
        margin: 0.1,
    }
    .apply(&Tensor::cat(&[&cosines, &cosines.t()?], 0)?)?)
}
