//! Fine-tuning by a run config: on one client's shard, or centrally on a whole corpus.

use candle_core::Tensor;
use fed_config::RunConfig;
use fed_kernels::Adam;
use fed_keystrokes::Corpus;
use fed_model::{Error, FrozenPart, Model, Result, SecretKey, find_label_indices};

use crate::fit::{Schedule, StepProgress, run_training_loop};
use crate::objective::Objective;

/// The result of one round of local training.
pub struct LocalUpdate {
    /// The change of each trainable weight.
    pub delta: Vec<f32>,
    pub example_count: usize,
    /// The mean over the steps.
    pub loss: f64,
}

/// Rejects a shard that `run_config` cannot train on. `labels` are those of a shared classifier.
pub fn check_shard(run_config: &RunConfig, labels: &[String], train: &Corpus) -> Result<()> {
    if train.count_keys() == 0 {
        return Err(Error::Mismatch("the training set has no keystrokes".into()));
    }
    if run_config.shares_classifier() {
        find_label_indices(labels, train).map(drop)
    } else {
        Ok(())
    }
}

/// Trains from `weights` on one client's data. Runs on the caller's rayon pool, and its result is
/// bit-identical at any thread count.
pub fn train_locally(
    frozen: &FrozenPart,
    weights: &[f32],
    run_config: &RunConfig,
    train: &Corpus,
    seed: u64,
) -> Result<LocalUpdate> {
    let (training, examples) = (&run_config.training, train.count_samples());
    if training.epochs == 0 {
        return Ok(LocalUpdate {
            delta: vec![0.0; weights.len()],
            example_count: examples,
            loss: 0.0,
        });
    }
    let model = frozen.assemble_model(weights, true)?;
    let mut objective = Objective::new(&model, run_config, train, training.batch_size, seed)?;
    let schedule = Schedule {
        steps: (training.epochs * objective.count_steps_per_epoch()).min(training.max_steps),
        learning_rate: objective.scale_learning_rate(training.learning_rate),
        warmup_steps: 0,
        decay: false,
    };
    let global_model = (training.proximal > 0.0)
        .then(|| frozen.build_model(weights))
        .transpose()?;
    let loss = |step| match &global_model {
        Some(global_model) => Ok((objective.compute_loss(&model, step)?.sum_all()?
            + compute_proximal_term(&model, global_model, training.proximal)?)?),
        None => objective.compute_loss(&model, step),
    };
    let loss = run_training_loop(
        &mut Adam::new(model.iter_params().cloned())?,
        &schedule,
        loss,
        |_, _| Ok(()),
    )?;
    let mut delta = model.flatten_trainable_weights(run_config)?;
    delta
        .iter_mut()
        .zip(weights)
        .for_each(|(after, before)| *after -= before);
    Ok(LocalUpdate {
        delta,
        example_count: examples,
        loss,
    })
}

/// FedProx: `mu / 2` times the squared distance from `global_model`.
fn compute_proximal_term(model: &Model, global_model: &Model, mu: f32) -> Result<Tensor> {
    let pairs = model
        .iter_params()
        .zip(global_model.iter_params())
        .filter(|(param, _)| param.is_trainable());
    let squares = pairs.map(|(param, start)| (param.tensor() - start.tensor())?.sqr()?.sum_all());
    let squares = squares.collect::<candle_core::Result<Vec<_>>>()?;
    Ok((Tensor::stack(&squares, 0)?.sum_all()? * f64::from(mu / 2.0))?)
}

/// Trains by the `[central]` table, then applies population statistics if they are enabled.
pub fn train_central(
    start: Model,
    run_config: &RunConfig,
    train: &Corpus,
    seed: u64,
    on_step: &mut dyn FnMut(StepProgress),
) -> Result<Model> {
    let central = &run_config.central;
    start.check_training(run_config)?;
    let trainable = start.get_trainable_set(run_config);
    let model = start.with_gradients(|spec| trainable.contains(spec))?;
    drop(start);
    // With a public seed, a reader could replay the training to test a guess about the corpus.
    let seed = match run_config.hides_contributions() {
        true => seed ^ SecretKey::from_corpus(train).derive_seed("training"),
        false => seed,
    };
    let mut objective = Objective::new(&model, run_config, train, central.batch_size, seed)?;
    let schedule = Schedule {
        steps: central.epochs * objective.count_steps_per_epoch(),
        learning_rate: objective.scale_learning_rate(central.learning_rate),
        warmup_steps: central.warmup_steps,
        decay: central.decay,
    };
    let report = |step, _: &Adam| {
        on_step(step);
        Ok(())
    };
    run_training_loop(
        &mut Adam::new(model.iter_params().cloned())?,
        &schedule,
        |step| objective.compute_loss(&model, step),
        report,
    )?;
    let model = model.with_gradients(|_| false)?;
    if run_config.has_statistics_step() {
        model.with_statistics_from_corpus(train)
    } else {
        Ok(model)
    }
}
