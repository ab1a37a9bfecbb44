//! Pretraining on a pool of users: a cosine-margin softmax over the user of each crop, and then the
//! timing head's likelihood.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, Instant};

use candle_core::Tensor;
use fed_biometrics::{PopulationFit, RecognitionMetrics, fit_calibration, split_evenly};
use fed_config::{KeyEncoder, RunConfig};
use fed_kernels::{Adam, Block, CrossEntropy, Dropout, L2Normalize, Param};
use fed_keystrokes::{Corpus, Press};
use fed_model::{Error, Init, Model, Result, Role, TensorSpec, get_device, is_on_gpu};
use fed_storage::AtomicWriter;
use rand::Rng;
use rayon::prelude::*;

use crate::augment::{crop_randomly, draw_session_strength, simulate_session};
use crate::checkpoint::{restore_checkpoint, save_checkpoint};
use crate::fit::{Schedule, StepProgress, run_training_loop};
use crate::likelihood::{Episode, compute_likelihood_loss};
use crate::pool::{Pool, split_users};
use crate::rng::create_step_rng;

const CROP_LEN_RANGE: RangeInclusive<usize> = 25..=100;
/// On a CPU, micro-batches of this many crops stay in cache and are faster than one batch.
const CPU_MICRO_BATCH_SIZE: usize = 16;
const CLASS_INIT_STD: f32 = 0.03;
const CLASS_INIT_KEY_COUNT: usize = 400;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// A step of the timing head has this many groups of similar users.
const TIMING_GROUP_COUNT: usize = 3;
const TIMING_GROUP_SIZE: usize = 6;
const TIMING_PROBE_KEY_COUNT: usize = 400;
const TIMING_LEARNING_RATE: f32 = 4e-3;
const TIMING_WEIGHT_DECAY: f32 = 0.05;
const DISCRIMINATIVE_WEIGHT: f64 = 0.1;

/// Its input is sparse, like an embedding table's, so Adam trains it in place of Muon.
const TIMING_HEAD_INPUT: &str = "timing_head.timing.weight";
/// The projection from both channels to the embedding.
const CHANNEL_HEAD: &str = "embedding.weight";

/// A checkpoint stores this struct's `Debug` text, so its name and fields cannot change.
#[derive(Clone, Debug)]
pub struct Pretraining {
    /// Steps that train the key encoder alone
    pub steps: usize,
    /// Further steps that train BERT's two channels on top of it
    pub channel_steps: usize,
    /// Crops in each step
    pub batch: u16,
    /// The peak learning rate, between linear warmup and decay
    pub learning_rate: f32,
    /// Decoupled weight decay, applied to matrices
    pub weight_decay: f32,
    /// The dropout rate of the key encoder's states
    pub dropout: f32,
    /// The cosine margin
    pub margin: f32,
    /// The seed of the initial weights and of every crop
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Keys,
    Channels,
    TimingHead,
}

/// A run of pretraining.
pub struct PretrainingJob<'a> {
    pub settings: Pretraining,
    pub timing_step_count: usize,
    /// Supplies the initial weights of the key encoder and, if it has one, of the timing head.
    pub initial_model: Option<&'a Model>,
    pub run_config: &'a RunConfig,
    pub output_directory: &'a Path,
}

impl PretrainingJob<'_> {
    /// Trains, or resumes from the checkpoints in the output directory, and writes `model/`,
    /// `model-without-channels/` and `shipped.safetensors` there. Returns the metrics of those two
    /// models on the held-out users, each enrolled on their first 80% of samples.
    pub fn train_model(
        &self,
        corpus: &Corpus,
        progress: &mut dyn FnMut(Stage, StepProgress),
    ) -> Result<[RecognitionMetrics; 2]> {
        let (settings, model_config) = (&self.settings, &self.run_config.model);
        let (train, held_out) = split_users(corpus)?;
        let pool = Pool::from_corpus(&train);
        let model = self.build_initial_model()?;
        let classes = Param::trainable(&self.initialize_classes(&model, &pool)?)?;
        let directory = self.output_directory;
        std::fs::create_dir_all(directory).map_err(Error::from_write(directory))?;
        let mut run_id = format!(
            "{settings:?} {:?} {:?} {}",
            model_config.backbone,
            model_config.timing,
            pool.compute_digest()
        );
        run_id.extend(self.initial_model.map(Model::compute_digest).transpose()?);

        let mut train_stage = |stage: Stage, model: &Model| {
            let model = model.with_gradients(|spec| stage.is_trainable(spec))?;
            let (schedule, mut adam) = self.build_optimizer(stage, &model, &classes)?;
            let checkpoint_path = directory.join(stage.get_checkpoint_name());
            let run_id = match stage {
                Stage::TimingHead => format!("{run_id} {}", schedule.steps),
                _ => run_id.clone(),
            };
            restore_checkpoint(&checkpoint_path, &run_id, &mut adam)?;
            let mut last_saved_at = Instant::now();
            let on_step = |step: StepProgress, adam: &Adam| {
                if last_saved_at.elapsed() > CHECKPOINT_INTERVAL
                    || step.completed_count == step.step_count
                {
                    save_checkpoint(&checkpoint_path, &run_id, adam)?;
                    last_saved_at = Instant::now();
                }
                progress(stage, step);
                Ok(())
            };
            let compute_loss = |step| match stage {
                Stage::TimingHead => {
                    compute_timing_loss(&model, &pool, create_step_rng(settings.seed, step))
                }
                _ => settings.compute_loss(&model, &classes, &pool, stage, step),
            };
            run_training_loop(&mut adam, &schedule, compute_loss, on_step)?;
            model.with_gradients(|_| false)
        };

        let model = train_stage(Stage::Keys, &model)?;
        let (without_channels, metrics_without_channels) = fit_scorer(&model, &train, &held_out)?;
        without_channels.save(&directory.join("model-without-channels"))?;
        let model = train_stage(Stage::Channels, &model)?;
        let (model, _) = fit_scorer(&model, &train, &held_out)?;
        let mut model = model.with_new_timing_head(&pool.streams, settings.seed)?;
        if let Some(initial) = self.initial_model.filter(|model| model.has_timing_head()) {
            model = copy_weights(initial, &model, TensorSpec::is_in_timing_head)?;
        }
        let model = train_stage(Stage::TimingHead, &model)?;
        model.save(&directory.join("model"))?;
        let path = directory.join("shipped.safetensors");
        AtomicWriter::new()
            .write(&path, &model.serialize_pretrained()?)
            .map_err(Error::from_write(&path))?;
        let (enrolled, probes) = held_out.split_by_time();
        Ok([
            fed_model::evaluate_model(&model, &enrolled, &probes)?,
            metrics_without_channels,
        ])
    }

    fn build_initial_model(&self) -> Result<Model> {
        if self.run_config.model.key_encoder != KeyEncoder::Rich {
            return Err(Error::Mismatch(
                "pretraining needs a run config with model.key_encoder = \"rich\"".into(),
            ));
        }
        let model = Model::from_backbone(&self.run_config.model, &[], self.settings.seed)?;
        let model = model.prune_vocabulary()?.prune_layers()?;
        // The channels' term starts at zero, so the second stage continues from the first's result.
        let model = model.map_weights(|spec, tensor| match &*spec.name {
            CHANNEL_HEAD => Ok(tensor.zeros_like()?),
            _ => Ok(tensor),
        })?;
        match self.initial_model {
            Some(initial) => copy_weights(initial, &model, |spec| Stage::Keys.is_trainable(spec)),
            None => Ok(model),
        }
    }

    /// A row per user. Random rows would first undo the training of an initial model, so with one,
    /// a row is the user's standardised output.
    fn initialize_classes(&self, model: &Model, pool: &Pool) -> Result<Tensor> {
        if self.initial_model.is_none() {
            let spec = TensorSpec {
                name: "classes".into(),
                shape: vec![pool.streams.len(), model.get_output_width()],
                role: Role::Lookup,
                init: Init::Normal(CLASS_INIT_STD),
            };
            return Ok((spec.initialize_tensor(self.settings.seed)?).to_device(get_device())?);
        }
        let rows = pool.streams.par_iter().map(|stream| {
            let crops = split_evenly(stream, *CROP_LEN_RANGE.end());
            let stride = stream.len().div_ceil(CLASS_INIT_KEY_COUNT);
            let crops = Vec::from_iter(crops.step_by(stride).map(<[_]>::to_vec));
            Ok(model.forward_key_encoder(&crops, Dropout::OFF)?.mean(0)?)
        });
        let rows = Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)?;
        Ok((standardise_columns(&rows)? * f64::from(CLASS_INIT_STD))?)
    }

    fn build_optimizer(
        &self,
        stage: Stage,
        model: &Model,
        classes: &Param,
    ) -> Result<(Schedule, Adam)> {
        let settings = &self.settings;
        let (steps, learning_rate, weight_decay) = match stage {
            Stage::Keys => (
                settings.steps,
                settings.learning_rate,
                settings.weight_decay,
            ),
            Stage::Channels => (
                settings.channel_steps,
                settings.learning_rate / 10.0,
                settings.weight_decay,
            ),
            Stage::TimingHead => (
                self.timing_step_count,
                TIMING_LEARNING_RATE,
                TIMING_WEIGHT_DECAY,
            ),
        };
        let classes = Some(classes).filter(|_| stage != Stage::TimingHead);
        let mut adam = Adam::new(model.iter_params().chain(classes).cloned())?;
        adam.weight_decay = weight_decay;
        if stage != Stage::Channels {
            let matrices = model.get_named_params().iter().filter(|(spec, _)| {
                spec.role == Role::Dense && spec.shape.len() == 2 && spec.name != TIMING_HEAD_INPUT
            });
            adam.muon_params = matrices.map(|(_, param)| param.clone()).collect();
        }
        Ok((
            Schedule {
                steps,
                learning_rate,
                warmup_steps: steps / 25,
                decay: true,
            },
            adam,
        ))
    }
}

fn standardise_columns(rows: &Tensor) -> candle_core::Result<Tensor> {
    let centred = rows.broadcast_sub(&rows.mean_keepdim(0)?)?;
    centred.broadcast_div(&(centred.sqr()?.mean_keepdim(0)? + 1e-5)?.sqrt()?)
}

/// Returns `target`, with the tensors that `is_selected` accepts taken from `source`.
fn copy_weights(
    source: &Model,
    target: &Model,
    is_selected: impl Fn(&TensorSpec) -> bool,
) -> Result<Model> {
    target.map_weights(|spec, tensor| {
        if !is_selected(spec) {
            return Ok(tensor);
        }
        let mut params = source.get_named_params().iter();
        let found = params.find(|(other, _)| other.name == spec.name && other.shape == spec.shape);
        let (_, param) = found.ok_or_else(|| {
            let TensorSpec { name, shape, .. } = spec;
            Error::Mismatch(format!("--model has no tensor {name} of shape {shape:?}"))
        })?;
        Ok(param.tensor().clone())
    })
}

fn compute_timing_loss(model: &Model, pool: &Pool, mut rng: impl Rng) -> Result<Tensor> {
    // On a GPU, building a group's batch takes longer than its kernels.
    let seeds: [u64; TIMING_GROUP_COUNT] = rng.random();
    let losses = seeds.par_iter().map(|&seed| {
        let mut rng = create_step_rng(seed, 0);
        let users = pool.sample_similar_users(TIMING_GROUP_SIZE, &mut rng);
        let episodes = (users.into_iter())
            .map(|user| Episode::draw(&pool.streams[user], TIMING_PROBE_KEY_COUNT, &mut rng));
        compute_likelihood_loss(model, &Vec::from_iter(episodes), DISCRIMINATIVE_WEIGHT)
    });
    let losses = losses.collect::<Result<Vec<_>>>()?;
    Ok(Tensor::stack(&losses, 0)?.mean_all()?)
}

impl Pretraining {
    fn compute_loss(
        &self,
        model: &Model,
        classes: &Param,
        pool: &Pool,
        stage: Stage,
        step: usize,
    ) -> Result<Tensor> {
        let mut rng = create_step_rng(
            self.seed,
            if stage == Stage::Keys {
                step
            } else {
                self.steps + step
            },
        );
        let labels: Vec<usize> = (0..self.batch)
            .map(|_| pool.sample_user(&mut rng))
            .collect();
        let sample_crop = |&label: &usize| {
            let mut presses = crop_randomly(
                &pool.streams[label],
                rng.random_range(CROP_LEN_RANGE),
                &mut rng,
            );
            simulate_session(&mut presses, draw_session_strength(&mut rng), &mut rng);
            presses
        };
        let crops: Vec<_> = labels.iter().map(sample_crop).collect();
        let dropout = Dropout::new(self.dropout, rng.random());
        let forward = |(index, crops): (usize, &[Vec<Press>])| match stage {
            Stage::Keys => model.forward_key_encoder(crops, dropout.with_site(index)),
            _ => model.forward(crops, Dropout::OFF),
        };
        let micro_batch_size = if is_on_gpu() {
            crops.len()
        } else {
            CPU_MICRO_BATCH_SIZE
        };
        let micro_batches = crops.chunks(micro_batch_size).enumerate().map(forward);
        let outputs = Tensor::cat(&micro_batches.collect::<Result<Vec<_>>>()?, 0)?;
        // Batch normalisation. At test time the population's statistics replace it.
        let cosines = L2Normalize
            .apply(&standardise_columns(&outputs)?)?
            .matmul(&L2Normalize.apply(classes.tensor())?.t()?)?;
        Ok(CrossEntropy {
            labels,
            scale: 24.0,
            margin: self.margin,
        }
        .apply(&cosines)?)
    }
}

impl Stage {
    fn is_trainable(self, spec: &TensorSpec) -> bool {
        let is_key_encoder = ["keys.", "embedding.keys.", "bert.char_embeddings.timing."]
            .iter()
            .any(|prefix| spec.name.starts_with(prefix));
        match self {
            Self::Keys => is_key_encoder,
            Self::Channels => !is_key_encoder && spec.role == Role::Dense,
            Self::TimingHead => spec.is_in_timing_head() && spec.role != Role::Buffer,
        }
    }

    pub fn get_checkpoint_name(self) -> &'static str {
        match self {
            Self::Keys => "model-without-channels.checkpoint",
            Self::Channels => "model.checkpoint",
            Self::TimingHead => "timing-head.checkpoint",
        }
    }
}

/// Fits the population to the `train` users, and calibrates the scores on `held_out`.
fn fit_scorer(
    model: &Model,
    train: &Corpus,
    held_out: &Corpus,
) -> Result<(Model, RecognitionMetrics)> {
    const MAX_USER_COUNT: usize = 1200;
    let subset = train
        .users
        .iter()
        .step_by(train.users.len().div_ceil(MAX_USER_COUNT));
    let embeddings = model.embed_corpus(&Corpus {
        users: subset.cloned().collect(),
    })?;
    let fit = PopulationFit::from_users(&embeddings).ok_or_else(|| {
        Error::Mismatch("fitting a population needs a user with at least 2 samples".into())
    })?;
    let scorer = model.get_scorer().with_population_fit(fit)?;
    let (enrolled, probes) = held_out.split_by_time();
    let table = model
        .with_scorer(scorer.clone())
        .compute_score_table(&enrolled, &probes)?;
    let scorer = scorer.with_calibration(fit_calibration(&table));
    Ok((model.with_scorer(scorer), table.compute_metrics()))
}
