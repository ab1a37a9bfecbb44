//! Runs one experiment: trains the method, scores the test samples and computes the metrics.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fed_config::RunConfig;
use fed_model::Model;
use fed_server::RunOptions;
use fed_training::train_central;

use super::analysis::{bootstrap, tsne};
use super::baselines::lstm::{Input, score_lstm};
use super::baselines::{score_lda, score_manhattan, score_svm};
use super::context::ExperimentContext;
use super::experiment::{Experiment, Method, Setting};
use super::store::TrialStore;
use super::trial::Trial;
use crate::progress::create_step_reporter;
use crate::roc::RocCurve;
use crate::run::Simulation;

pub fn run_experiment(
    context: &ExperimentContext,
    store: &TrialStore,
    experiment: Experiment,
    seed: u64,
) -> Result<Trial> {
    let (Experiment(setting, method), start_time) = (experiment, Instant::now());
    let (train, probes) = (&context.train, &context.probes.corpus);
    let task = experiment.to_string();
    let mut on_step = create_step_reporter(&task);
    let (mut accuracy_by_round, mut projection) = (Vec::new(), tsne::Projection::new());

    let score_table = match (method, method.get_dependency()) {
        (Method::Manhattan, _) => score_manhattan(train, probes),
        (Method::Lda, _) => score_lda(train, probes),
        (Method::Svm, _) => score_svm(train, probes),
        (Method::Lstm, _) => score_lstm(Input::Keys, train, probes, seed, &mut on_step)?,
        (_, Some(source)) => {
            let model = Model::load(&store.get_run_directory(source, seed).join("model"))?;
            score_lstm(
                Input::EmbeddingLayer(&model),
                train,
                probes,
                seed,
                &mut on_step,
            )?
        }
        (_, None) => {
            let config = context
                .build_config(method)
                .context("the method has no run config")?;
            let run_directory = store.get_run_directory(experiment, seed);
            let model = match setting {
                Setting::Central => {
                    let initial_model =
                        Model::build_initial(&config, None, &train.list_user_names(), seed)?;
                    let model = train_central(initial_model, &config, train, seed, &mut on_step)?;
                    model.save(&run_directory.join("model"))?;
                    projection = match method {
                        Method::Charbert | Method::Tempcharbert => {
                            tsne::project_embedding_layer(&model, &context.test)?
                        }
                        Method::Default => tsne::project_embeddings(&model, &context.test)?,
                        _ => projection,
                    };
                    model
                }
                Setting::Federated => {
                    accuracy_by_round = run_simulation(context, config, seed, &run_directory)?;
                    Model::load(&run_directory.join("model"))?
                }
            };
            model.compute_score_table(train, probes)?
        }
    };
    ensure!(
        score_table.scores.iter().all(|score| score.is_finite()),
        "the score matrix contains NaN or infinite values"
    );

    let (full_length_scores, accuracy_by_length) = context.probes.split_scores(&score_table);
    Ok(Trial {
        experiment,
        seed,
        inputs: context.build_trial_inputs(experiment)?,
        metrics: full_length_scores.compute_metrics(),
        resamples: bootstrap::resample_metrics(&full_length_scores),
        det_curve: RocCurve::new(&full_length_scores.to_closed_set()).compute_det_curve(),
        accuracy_by_length,
        accuracy_by_round,
        projection,
        seconds: start_time.elapsed().as_secs_f64(),
    })
}

/// Runs the simulation of `fed-sim run`. Returns the accuracy before training and after each round.
fn run_simulation(
    context: &ExperimentContext,
    config: RunConfig,
    seed: u64,
    run_directory: &Path,
) -> Result<Vec<f64>> {
    let options = RunOptions {
        config,
        seed,
        output_directory: Some(run_directory.into()),
        ..RunOptions::default()
    };
    // No signal handler: a killed run resumes from its checkpoint, and a handler would outlive the runtime.
    let metrics = tokio::runtime::Runtime::new()?.block_on(async {
        let simulation =
            Simulation::open(options, &context.corpus, context.name.clone(), None).await?;
        simulation
            .run_to_completion(|line| tracing::info!("{line}"))
            .await
    })?;
    let rounds = metrics.rounds.iter().map(|round| round.accuracy);
    Ok(metrics
        .initial
        .map(|initial| initial.accuracy)
        .into_iter()
        .chain(rounds.flatten())
        .collect())
}
