//! The state that a process starts from.

use std::fs;

use anyhow::{Context, Result};
use fed_federation::Digest;
use fed_federation::server::{Checkpoint, InitialModel, ServerApp, Tensors};
use fed_privacy::Accountant;

use super::streams::hash_labels;
use crate::metrics::Metrics;
use crate::run_directory::{Commit, RunDirectory};

pub enum InitialState {
    New(InitialModel),
    /// New, but the model cannot be built until a client has declared its labels.
    AwaitingLabels,
    Resumed(Box<Commit>),
    /// A result of [`create_first_commit`], to which a fleet has added what its runs inherit.
    Prepared(Box<(Commit, Tensors)>),
}

/// Stores the frozen part. The rest is stored when the result is committed.
pub fn create_first_commit(
    app: &dyn ServerApp,
    directory: &RunDirectory,
    InitialModel { frozen, weights }: InitialModel,
    labels: &[String],
) -> Result<(Commit, Tensors)> {
    let (settings, frozen_digest) = (&directory.context.settings, Digest::from_bytes(&frozen));
    directory.write_blob(frozen_digest, &frozen)?;
    app.load_frozen(&frozen)?;
    drop(frozen);
    let accountant = (settings.privacy).map(|budget| Accountant::new(budget.epsilon, budget.delta));
    let mut commit = Commit {
        checkpoint: Checkpoint::new(frozen_digest, &weights, accountant.transpose()?),
        metrics: Metrics::new(&directory.context, weights.len()),
        labels: hash_labels(labels),
        statistics_len: settings
            .statistics
            .map_or(Ok(0), |_| app.count_statistics(&weights))?,
    };
    let mut tensors = Tensors::default();
    if settings.validation_metric_count.is_some() {
        (commit.checkpoint).set_initial_weights(&mut tensors, weights.clone());
    }
    tensors.weights = weights;
    Ok((commit, tensors))
}

/// Needs neither the hub nor the initial model, unless the checkpoint has version 1.
pub fn load_commit(
    app: &dyn ServerApp,
    directory: &RunDirectory,
    mut commit: Commit,
) -> Result<(Commit, Tensors)> {
    fed_storage::check_version(commit.checkpoint.version, Checkpoint::VERSION)
        .context("cannot resume from the checkpoint")?;
    app.load_frozen(&directory.read_blob(commit.checkpoint.model.frozen)?)?;
    let mut tensors = directory.read_tensors(&commit.checkpoint)?;
    if commit.checkpoint.version == 1 {
        migrate_from_v1(app, directory, &mut commit, &mut tensors)?;
    }
    let (round, rounds) = (
        commit.metrics.rounds.len(),
        directory.context.settings.rounds,
    );
    tracing::info!(
        event = "resumed",
        round,
        "resuming after round {round} of {rounds}"
    );
    Ok((commit, tensors))
}

/// The population statistics of version 1 disclose the members' templates, so this keeps the rounds
/// and repeats the steps after them. It commits nothing, so an interrupted migration restarts.
fn migrate_from_v1(
    app: &dyn ServerApp,
    directory: &RunDirectory,
    commit: &mut Commit,
    tensors: &mut Tensors,
) -> Result<()> {
    let (settings, checkpoint) = (&directory.context.settings, &mut commit.checkpoint);
    checkpoint.version = Checkpoint::VERSION;
    if settings.validation_metric_count.is_some() {
        let weights = match checkpoint.completed_steps {
            0 => tensors.weights.clone(),
            _ => app
                .rebuild_v1_initial_weights(directory.context.seed)
                .context("cannot load the run's initial model, which validation compares with")?,
        };
        checkpoint.set_initial_weights(tensors, weights);
    }
    if settings.statistics.is_some() {
        commit.statistics_len = app.count_statistics(&tensors.weights)?;
    }
    let round_count = settings.rounds as usize;
    if checkpoint.completed_steps > round_count {
        tracing::warn!(
            event = "steps_repeated",
            "the steps after the last round are repeated, because the population statistics of \
             the release that began this run disclose its members"
        );
        checkpoint.completed_steps = round_count;
        checkpoint.model.population = None;
        tensors.population.clear();
        (commit.metrics.closing, commit.metrics.finished) = (None, None);
        if directory.get_model_directory().is_written()? {
            let path = directory.get_model_directory().get_path();
            fs::remove_dir_all(&path)
                .with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    Ok(())
}
