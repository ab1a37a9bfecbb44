//! A bidirectional LSTM classifier of users, over raw keystrokes or a model's embedding layer.

use anyhow::Result;
use candle_core::{Device, Tensor};
use fed_biometrics::ScoreTable;
use fed_kernels::{
    Adam, AddEmbedding, BiLstm, Block, Chain, CombineRows, CrossEntropy, Dropout, Gelu, Linear,
    Lstm, Param, Segments,
};
use fed_keystrokes::{Corpus, Sample};
use fed_model::Model;
use fed_training::{Schedule, StepProgress};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::features::extract_timings;
use super::labels::{build_score_table, get_labels};

/// The width of the input layer, and of each direction's hidden state.
const WIDTH: usize = 64;
pub const EPOCHS: usize = 16;
const BATCH_SIZE: usize = 16;
const LEARNING_RATE: f32 = 1e-2;
const WEIGHT_DECAY: f32 = 0.15;
const DROPOUT: f32 = 0.1;

#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A row per key: its times, to which the network adds an embedding of the key.
    Keys,
    /// A row per token. The model is frozen.
    EmbeddingLayer(&'a Model),
}

impl Input<'_> {
    fn get_width(self) -> usize {
        match self {
            Self::Keys => 6,
            Self::EmbeddingLayer(model) => model.get_token_width(),
        }
    }

    fn encode_samples(self, samples: &[&Sample]) -> fed_model::Result<Vec<Vec<f32>>> {
        let encode_keystroke = |[hold, flight, _, gap]: [Option<f64>; 4]| {
            let standardize = |time: Option<f64>, mean: f64, gain: f64| {
                time.map_or(0.0, |time| gain * (time - mean))
            };
            let encode_missing = |time: Option<f64>| f64::from(time.is_none());
            let times = [
                standardize(hold, 1.0, 4.0),
                standardize(flight, 1.5, 2.0),
                standardize(gap, 0.6, 1.5),
            ];
            times
                .into_iter()
                .chain([hold, flight, gap].map(encode_missing))
                .map(|value| value as f32)
        };
        match self {
            Self::Keys => Ok(samples
                .iter()
                .map(|sample| {
                    extract_timings(sample)
                        .into_iter()
                        .flat_map(encode_keystroke)
                        .collect()
                })
                .collect()),
            Self::EmbeddingLayer(model) => model.embed_tokens(samples),
        }
    }
}

struct Network<'a> {
    input: Input<'a>,
    input_layer: Linear,
    key_embeddings: Option<Param>,
    directions: [Lstm; 2],
    head: Linear,
}

impl<'a> Network<'a> {
    fn new(input: Input<'a>, user_count: usize, rng: &mut ChaCha8Rng) -> Result<Self> {
        let mut create_param = |shape: &[usize], fan_in: usize| {
            let bound = (fan_in as f32).sqrt().recip();
            let values = (0..shape.iter().product()).map(|_| rng.random_range(-bound..bound));
            Param::trainable(&Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)?)
        };
        let key_embeddings = matches!(input, Input::Keys)
            .then(|| create_param(&[256, WIDTH], 6))
            .transpose()?;
        let mut create_linear = |input_width, output_width| {
            anyhow::Ok(Linear {
                weight: create_param(&[input_width, output_width], input_width)?,
                bias: Some(create_param(&[output_width], input_width)?),
            })
        };
        let (input_layer, head) = (
            create_linear(input.get_width(), WIDTH)?,
            create_linear(2 * WIDTH, user_count)?,
        );
        let mut create_direction = || {
            anyhow::Ok(Lstm {
                input: create_linear(WIDTH, 4 * WIDTH)?,
                hidden: create_linear(WIDTH, 4 * WIDTH)?,
            })
        };
        Ok(Self {
            input,
            input_layer,
            key_embeddings,
            directions: [create_direction()?, create_direction()?],
            head,
        })
    }

    /// Returns the input tensor, and the chain that maps it to one row of logits per sample.
    fn build_forward_pass(
        &self,
        samples: &[&Sample],
        dropout: Dropout,
    ) -> fed_model::Result<(Tensor, Chain)> {
        let (rows, width) = (self.input.encode_samples(samples)?, self.input.get_width());
        let segments = Segments::from_lengths(rows.iter().map(|rows| rows.len() / width));
        let mut chain = Chain::from_block(self.input_layer.clone());
        if let Some(table) = self.key_embeddings.clone() {
            let keystrokes = samples.iter().flat_map(|sample| &sample.presses);
            chain = chain.then(AddEmbedding {
                table,
                indices: keystrokes.map(|keystroke| keystroke.key.0.into()).collect(),
            });
        }
        let chain = chain
            .then(Gelu)
            .then(dropout.with_site(0))
            .then(BiLstm::new(self.directions.clone(), &segments))
            .then(CombineRows::from_mean_pooling(
                segments.ranges(),
                &vec![1.0; segments.row_count()],
            ))
            .then(dropout.with_site(1))
            .then(self.head.clone());
        Ok((
            Tensor::from_vec(rows.concat(), (segments.row_count(), width), &Device::Cpu)?,
            chain,
        ))
    }
}

pub fn score_lstm(
    input: Input,
    train: &Corpus,
    test: &Corpus,
    seed: u64,
    on_step: &mut dyn FnMut(StepProgress),
) -> Result<ScoreTable> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let network = Network::new(input, train.users.len(), &mut rng)?;
    let mut examples: Vec<(&Sample, usize)> = train.iter_samples().zip(get_labels(train)).collect();
    let (_, blocks) = network.build_forward_pass(&[examples[0].0], Dropout::OFF)?;
    let mut adam = Adam::new(blocks.get_params().into_iter().cloned())?;
    adam.weight_decay = WEIGHT_DECAY;

    let steps_per_epoch = examples.len().div_ceil(BATCH_SIZE);
    let steps = EPOCHS * steps_per_epoch;
    let schedule = Schedule {
        steps,
        learning_rate: LEARNING_RATE,
        warmup_steps: steps / 20,
        decay: true,
    };
    let compute_loss = |step: usize| {
        if step.is_multiple_of(steps_per_epoch) {
            examples.shuffle(&mut rng);
        }
        let batch = examples[step % steps_per_epoch * BATCH_SIZE..]
            .iter()
            .take(BATCH_SIZE);
        let (samples, labels): (Vec<&Sample>, _) = batch.copied().unzip();
        let (x, chain) =
            network.build_forward_pass(&samples, Dropout::new(DROPOUT, rng.random()))?;
        Ok(chain.then(CrossEntropy::from_labels(labels)).apply(&x)?)
    };
    fed_training::run_training_loop(&mut adam, &schedule, compute_loss, |step, _| {
        on_step(step);
        Ok(())
    })?;

    let mut scores = Vec::new();
    for samples in test.iter_samples().collect::<Vec<_>>().chunks(BATCH_SIZE) {
        let (x, chain) = network.build_forward_pass(samples, Dropout::OFF)?;
        scores.extend(chain.apply(&x)?.flatten_all()?.to_vec1::<f32>()?);
    }
    Ok(build_score_table(test, scores))
}
