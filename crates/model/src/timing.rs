//! Runs the timing head: builds templates, and computes each keystroke's log likelihood ratio.

use std::ops::{Div, Mul, Range};

use candle_core::Tensor;
use fed_biometrics::{TimingTemplate, split_evenly};
use fed_kernels::read_values;
use fed_keystrokes::Press;
use rayon::prelude::*;

use crate::config::{ModelConfig, TIMING_HEAD_FORMAT_VERSION};
use crate::device::get_device;
use crate::error::{Error, Result};
use crate::input::batch::Batch;
use crate::model::{Model, ModelMetadata};
use crate::network::timing_head::{
    PAIR_SLOT_TABLE, Queries, RANK, SLOT_COUNT, TimingHead, assign_pair_slots, list_prior_counts,
};

/// Bounds the memory of building a template.
const MAX_BATCH_KEYSTROKE_COUNT: usize = 2000;

/// A [`TimingTemplate`], decoded for comparisons.
#[derive(Clone)]
pub struct TimingReference {
    offsets: Tensor,
}

/// The part of scoring some windows that does not depend on the claimed user.
pub struct TimingProbe {
    queries: Queries,
    population_log_likelihoods: Vec<f32>,
}

impl TimingProbe {
    /// The given keystrokes of each part, in one batch. There must be a part.
    pub(crate) fn concatenate(parts: &[(&Self, Range<usize>)]) -> Result<Self> {
        let queries = parts
            .iter()
            .map(|(part, range)| (&part.queries, range.clone()));
        let log_likelihoods = parts
            .iter()
            .flat_map(|(part, range)| &part.population_log_likelihoods[range.clone()]);
        Ok(Self {
            queries: Queries::concatenate(&Vec::from_iter(queries))?,
            population_log_likelihoods: log_likelihoods.copied().collect(),
        })
    }
}

impl Model {
    pub fn has_timing_head(&self) -> bool {
        self.get_config().timing_head
    }

    /// Adds an untrained timing head, whose slots follow the frequencies of key pairs in `streams`.
    pub fn with_new_timing_head(&self, streams: &[Vec<Press>], seed: u64) -> Result<Self> {
        let config = ModelConfig {
            format: TIMING_HEAD_FORMAT_VERSION,
            timing_head: true,
            ..self.get_config().clone()
        };
        let metadata = ModelMetadata {
            config: config.into(),
            ..self.metadata.clone()
        };
        metadata.build_model(|spec| match &*spec.name {
            PAIR_SLOT_TABLE => {
                let slots = assign_pair_slots(streams)
                    .into_iter()
                    .map(|slot| slot as f32);
                Ok(Tensor::from_iter(slots, get_device())?)
            }
            _ if spec.is_in_timing_head() => spec.initialize_tensor(seed),
            _ => Ok(self.get_tensor(spec)),
        })
    }

    fn get_timing_head(&self) -> Result<&TimingHead> {
        let head = self.network.timing_head.as_ref();
        head.ok_or_else(|| Error::Mismatch("the model has no timing head".into()))
    }

    /// The template of one user's `samples`, in which all keystrokes have the same weight.
    pub fn build_timing_template(&self, samples: &[&[Press]]) -> Result<TimingTemplate> {
        let (head, max_len) = (self.get_timing_head()?, self.get_max_chunk_len());
        let chunks = samples
            .iter()
            .flat_map(|presses| split_evenly(presses, max_len));
        let chunks: Vec<Vec<Press>> = chunks.map(Into::into).collect();
        let encode_batch = |chunks: &[Vec<Press>]| {
            let (means, counts) =
                head.encode_templates(&Batch::without_tokens(chunks), &vec![0; chunks.len()], 1)?;
            let sums = read_values(&means, |means| map_slots(means, &counts, f32::mul))?;
            Ok(TimingTemplate { sums, counts })
        };
        let parts = chunks
            .par_chunks(MAX_BATCH_KEYSTROKE_COUNT.div_ceil(max_len))
            .map(encode_batch);
        let mut template = TimingTemplate {
            sums: vec![0.0; SLOT_COUNT * RANK],
            counts: vec![0.0; SLOT_COUNT],
        };
        for part in parts.collect::<Result<Vec<_>>>()? {
            template.merge_template(&part, 1.0);
        }
        Ok(template)
    }

    pub fn decode_timing_template(&self, template: &TimingTemplate) -> Result<TimingReference> {
        if (template.counts.len(), template.sums.len()) != (SLOT_COUNT, SLOT_COUNT * RANK) {
            return Err(Error::Mismatch(
                "the timing template does not have this model's shape".into(),
            ));
        }
        let means = map_slots(&template.sums, &template.counts, f32::div);
        let means = Tensor::from_vec(means, (SLOT_COUNT, RANK), get_device())?;
        Ok(TimingReference {
            offsets: self.get_timing_head()?.decode_templates(&means)?,
        })
    }

    /// There must be a window, and none may be empty. Each is read without the one before it.
    pub fn encode_timing_probe(&self, windows: &[&[Press]]) -> Result<TimingProbe> {
        let queries = self.encode_queries(windows)?;
        let log_likelihoods =
            self.get_timing_head()?
                .compute_log_likelihoods(&queries, None, 1, |_, _| None)?;
        Ok(TimingProbe {
            queries,
            population_log_likelihoods: log_likelihoods.flatten_all()?.to_vec1()?,
        })
    }

    /// For each keystroke of `probe`, the log likelihood ratio of the user to the population.
    pub fn compute_timing_ratios(
        &self,
        probe: &TimingProbe,
        reference: &TimingReference,
    ) -> Result<Vec<f32>> {
        let log_likelihoods: Vec<f32> = (self.get_timing_head()?)
            .compute_log_likelihoods(&probe.queries, Some(&reference.offsets), 1, |_, _| Some(0))?
            .flatten_all()?
            .to_vec1()?;
        let pairs = log_likelihoods
            .iter()
            .zip(&probe.population_log_likelihoods);
        Ok(pairs.map(|(user, population)| user - population).collect())
    }

    /// The differentiable pass: a row per pass, and a log likelihood per keystroke of `probes`.
    /// `select_template` maps a pass and a keystroke's index to an index of `enrolments`, or to none
    /// for the population.
    pub fn forward_timing_head(
        &self,
        enrolments: &[Vec<Press>],
        probes: &[&[Press]],
        pass_count: usize,
        select_template: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Tensor> {
        let (head, users) = (self.get_timing_head()?, Vec::from_iter(0..enrolments.len()));
        let (means, _) =
            head.encode_templates(&Batch::without_tokens(enrolments), &users, users.len())?;
        let (queries, offsets) = (self.encode_queries(probes)?, head.decode_templates(&means)?);
        let log_likelihoods =
            head.compute_log_likelihoods(&queries, Some(&offsets), pass_count, select_template)?;
        Ok(log_likelihoods.reshape((pass_count, ()))?)
    }

    fn encode_queries(&self, windows: &[&[Press]]) -> Result<Queries> {
        let batch = self.build_batch(windows);
        self.get_timing_head()?
            .encode_queries(&batch, &self.network.forward_token_channel(&batch)?)
    }
}

/// Applies `operation` to each value of a slot and to the divisor that turns its sum into its shrunk mean.
fn map_slots(values: &[f32], counts: &[f32], operation: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    let slots = values
        .as_chunks::<RANK>()
        .0
        .iter()
        .zip(counts)
        .zip(list_prior_counts());
    let slots = slots.map(|((slot, count), prior_count)| {
        slot.map(|value| operation(value, count + prior_count))
    });
    Vec::from_iter(slots).into_flattened()
}
