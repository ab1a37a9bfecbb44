//! A client's jobs on one connection: computing an update, and saving the finished model.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use fed_federation::client::{ClientApp, ClientUpdate, TaskContext};
use fed_federation::{ClientId, ModelRef, RunContext, Task};
use fed_secagg::Step;
use fed_storage::ModelDirectory;
use tokio::task::spawn_blocking;

use crate::address::Connection;
use crate::contribution_limits::ContributionLimits;
use crate::process::Process;

pub struct Worker<A: ClientApp> {
    pub client: ClientId,
    pub app: Arc<A>,
    pub process: Arc<Process<A>>,
    pub run: RunContext,
    pub connection: Connection,
    /// `None` outside a fleet, where the user starts each run.
    pub limits: Option<ContributionLimits>,
}

impl<A: ClientApp> Worker<A> {
    pub async fn compute_update(self: Arc<Self>, task: Arc<Task>) -> Result<ClientUpdate> {
        let Process {
            compute_pool,
            model_cache,
            ..
        } = &*self.process;
        let (source, worker) = ((&self.connection, &self.run.app_config), self.clone());
        let _permit = compute_pool.acquire_model_permit().await?;
        let (values, metrics) = match task.step {
            Step::Round(_) => {
                let (frozen, weights) = model_cache.fetch_parts(source, task.model).await?;
                return compute_pool
                    .run_job(move || worker.train_model(&task, &frozen, &weights))
                    .await;
            }
            Step::STATISTICS => {
                self.process
                    .show_progress("computing the population statistics");
                // Statistics are relative to the frozen scorer, not to an earlier run's statistics.
                let network = task.model.without_population();
                let model = model_cache.fetch_trained(source, network).await?;
                let job = move || {
                    worker
                        .app
                        .compute_statistics(worker.get_context(&task), &model)
                };
                (compute_pool.run_job(job).await?, Vec::new())
            }
            Step::VALIDATION => {
                self.process
                    .show_progress("validating the initial and the final model");
                let weights = (task.initial_weights).context("the task has no initial_weights")?;
                let initial = ModelRef {
                    weights,
                    population: task.initial_population,
                    ..task.model
                };
                let initial = model_cache.fetch_initial(source, initial).await?;
                let trained = model_cache.fetch_trained(source, task.model).await?;
                let job = move || {
                    worker
                        .app
                        .validate_models(worker.get_context(&task), &initial, &trained)
                };
                (Vec::new(), compute_pool.run_job(job).await?)
            }
        };
        Ok(ClientUpdate {
            values,
            example_count: 1,
            metrics,
        })
    }

    /// Counts an upload to `step` against the client's limits across runs.
    pub async fn charge_upload(&self, step: Step) -> Result<()> {
        match self.limits.clone() {
            Some(limits) => spawn_blocking(move || limits.charge_upload(step)).await?,
            None => Ok(()),
        }
    }

    fn get_context<'a>(&'a self, task: &'a Task) -> TaskContext<'a> {
        TaskContext {
            run: &self.run,
            task,
            client: &self.client,
        }
    }

    fn train_model(
        &self,
        task: &Task,
        frozen: &A::Frozen,
        weights: &[f32],
    ) -> Result<ClientUpdate> {
        let (client, step, start) = (&self.client, task.step, Instant::now());
        self.process
            .show_progress(format_args!("{step}: {client} is training"));
        let update = self.app.train(self.get_context(task), frozen, weights)?;
        if self.process.settings.reports_progress() {
            let seconds = start.elapsed().as_secs_f64();
            tracing::info!(event = "trained", %client, seconds, "{step}: {client} has trained, in {seconds:.1} s");
        }
        self.process.show_progress("waiting to be sampled");
        Ok(update)
    }

    /// Returns the model's directory, if the process saves one.
    pub async fn save_model(&self, model: ModelRef) -> Result<Option<PathBuf>> {
        let run_id = self.run.run_id.clone();
        let Some(output_directory) = self.process.settings.model_output.get_directory(&run_id)
        else {
            return Ok(None);
        };
        let _lock = self.process.save_lock.lock().await;
        self.app.finish_training();
        let directory = ModelDirectory {
            output_directory: &output_directory,
            run_id: &run_id,
        };
        let path = directory.get_path();
        if !directory.is_written()? {
            let source = (&self.connection, &self.run.app_config);
            let model = self
                .process
                .model_cache
                .fetch_trained(source, model)
                .await?;
            spawn_blocking(move || {
                let directory = ModelDirectory {
                    output_directory: &output_directory,
                    run_id: &run_id,
                };
                directory.write(|path| A::save_model(&model, path))
            })
            .await??;
        }
        Ok(Some(path))
    }
}
