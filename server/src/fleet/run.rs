//! One run of a fleet: the ordinary driver, started from the current version and ended by a publication.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use fed_federation::server::{Checkpoint, InitialModel};
use fed_privacy::Accountant;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use super::directory::{FleetDirectory, read_model};
use super::initialization::describe_version;
use super::options::FleetOptions;
use super::shared_state::SharedState;
use super::store::{FleetRecord, ModelVersion, RunKey, RunOutcome, Store};
use crate::coordinator::StopOnDrop;
use crate::driver::{self, DriverResources, InitialState, Milestone, Observer, RunMode};
use crate::grpc::RunEndpoint;
use crate::keystroke::KeystrokeServerApp;
use crate::metrics::Metrics;
use crate::options::CoordinatorOptions;
use crate::run_directory::{Commit, RunDirectory};

/// Dropping it stops the run, which can then resume.
pub struct ActiveRun {
    pub key: RunKey,
    pub driver: JoinHandle<Result<Metrics>>,
    path: PathBuf,
    state: Arc<SharedState>,
    stop_guard: Option<StopOnDrop>,
}

impl ActiveRun {
    /// Resumes the open run, or else starts the next. `None` if a rollback has intervened.
    pub async fn start(
        options: &FleetOptions,
        directory: &FleetDirectory,
        store: &Store,
        state: &Arc<SharedState>,
        fleet: &FleetRecord,
    ) -> Result<Option<Self>> {
        let (open_run, counts) = (store.find_open_run().await?, store.count_runs().await?);
        let number = (open_run.as_ref()).map_or(counts.last_number + 1, |run| run.number);
        remove_checkpoint(&directory.get_run_path(number - 1));
        let path = directory.get_run_path(number);
        let (run_options, app) = options.build_run_options(number, &path)?;
        let base = state.get_catalog().get_current().clone();
        let (frozen, base_tensors) = read_model(store, &base).await?;
        let accountant = fleet.accountant.clone();
        let later_run_count =
            (options.get_planned_runs()).saturating_sub(counts.charged_count as u32 + 1);
        let (run_path, base_parts) = (path.clone(), base.parts);
        let prepare = move || {
            let inherit_budget = |checkpoint: &mut Checkpoint| {
                (checkpoint.accountant, checkpoint.later_run_count) = (accountant, later_run_count);
            };
            if let Some((directory, mut commit)) =
                open_run.and_then(|run| find_checkpoint(&run_options, &run))
            {
                inherit_budget(&mut commit.checkpoint);
                return Ok((
                    run_options,
                    directory,
                    InitialState::Resumed(Box::new(commit)),
                ));
            }
            remove_checkpoint(&run_path);
            fs::remove_file(run_path.join("metrics.json")).ok();
            let directory = RunDirectory::create(&run_options)?;
            let weights = base_tensors.weights;
            let model = InitialModel { frozen, weights };
            let (mut commit, mut tensors) =
                driver::create_first_commit(&*run_options.app, &directory, model, &[])?;
            inherit_budget(&mut commit.checkpoint);
            if let Some((_, noise_std)) = base_parts.population {
                (commit.checkpoint).set_initial_population(
                    &mut tensors,
                    base_tensors.population,
                    noise_std,
                );
            }
            anyhow::Ok((
                run_options,
                directory,
                InitialState::Prepared(Box::new((commit, tensors))),
            ))
        };
        let (run_options, run_directory, initial_state) = spawn_blocking(prepare).await??;
        let key = RunKey {
            number,
            run_id: run_directory.context.run_id.clone(),
        };
        if !store.start_run(&key, fleet.revision).await? {
            return Ok(None);
        }
        tracing::info!(
            event = "run_started",
            run = number,
            version = base.version,
            "run {number} starts from version {}",
            base.version
        );

        state.status.send_modify(|status| {
            let (fleet, privacy) = (status.fleet.take(), status.privacy);
            *status = driver::build_initial_status(&run_directory.context);
            (status.fleet, status.privacy) = (fleet, privacy);
        });
        let (endpoint, inputs) = RunEndpoint::new(&run_directory);
        let resources = DriverResources {
            options: run_options,
            directory: run_directory,
            inputs,
            traffic: endpoint.traffic.clone(),
            status: state.status.clone(),
            progress: Weak::new(),
            observer: Some(build_publisher(store.clone(), key.clone(), app, base)),
            mode: build_mode(store.clone(), key.clone(), fleet.accountant.clone()),
        };
        let stop_guard = Some(StopOnDrop(endpoint.inputs.clone()));
        state.service.run.send_replace(Some(endpoint));
        Ok(Some(Self {
            key,
            driver: spawn_blocking(|| driver::drive_run(resources, initial_state)),
            path,
            state: state.clone(),
            stop_guard,
        }))
    }

    /// Makes the driver return soon.
    pub fn request_stop(&mut self) {
        self.stop_guard = None;
    }

    /// Call once the database has the run's outcome.
    pub fn discard_checkpoint(&self) {
        remove_checkpoint(&self.path);
    }
}

impl Drop for ActiveRun {
    fn drop(&mut self) {
        self.state.service.run.send_replace(None);
    }
}

fn remove_checkpoint(run_path: &Path) {
    fs::remove_dir_all(run_path.join("state")).ok();
}

/// `None` if `run` must restart from its first round.
fn find_checkpoint(options: &CoordinatorOptions, run: &RunKey) -> Option<(RunDirectory, Commit)> {
    let open = || {
        let directory = RunDirectory::open_existing(options).ok()??;
        let commit = directory.read_last_commit().ok()??;
        let is_usable = directory.context.run_id == run.run_id
            && directory.read_tensors(&commit.checkpoint).is_ok();
        is_usable.then_some((directory, commit))
    };
    let checkpoint = open();
    if checkpoint.is_none() {
        tracing::warn!(
            event = "run_restarted",
            run = run.number,
            "run {} restarts from its first round: its checkpoint is missing, corrupt or for other settings",
            run.number
        );
    }
    checkpoint
}

/// Runs `work` from the driver's thread. As a task, it is cancelled if the runtime stops.
fn wait_for_task<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    runtime.block_on(runtime.spawn(work)).context("stopped")?
}

/// Stores each charge to the privacy budget in the database, before its sum can be unmasked.
fn build_mode(store: Store, run: RunKey, mut stored: Option<Accountant>) -> RunMode {
    let runtime = Handle::current();
    let before_commit = move |checkpoint: &Checkpoint| {
        if let Some(accountant) = checkpoint.accountant.clone()
            && checkpoint.accountant != stored
        {
            let (store, run) = (store.clone(), run.clone());
            wait_for_task(&runtime, async move {
                store.save_accountant(&run, &accountant).await
            })?;
            stored.clone_from(&checkpoint.accountant);
        }
        Ok(())
    };
    RunMode::Fleet {
        before_commit: Box::new(before_commit),
    }
}

/// Publishes the run's model as a new version, unless it is still `base`.
fn build_publisher(
    store: Store,
    run: RunKey,
    app: Arc<KeystrokeServerApp>,
    base: ModelVersion,
) -> Observer {
    let runtime = Handle::current();
    Box::new(move |milestone, model, metrics| {
        let number = run.number;
        if let (Milestone::RoundEnd, Some(round)) = (milestone, metrics.rounds.last()) {
            fed_cli::print_result(format_args!("run {number}, {round}"));
        }
        if milestone != Milestone::Finish {
            return Ok(());
        }
        let mut version = describe_version(&app, model)?;
        version.validation.clone_from(&metrics.validation);
        let is_published = version.digest != base.digest;
        let outcome = match is_published {
            true => RunOutcome::Published(Box::new(version)),
            false => RunOutcome::Unchanged,
        };
        let (store, run) = (store.clone(), run.clone());
        let version = wait_for_task(&runtime, async move { store.end_run(&run, &outcome).await })?;
        let version = version.context("the run has been cancelled")?;
        for (name, text) in metrics.describe_validation() {
            fed_cli::print_result(format_args!(
                "run {number}, {}: {text}",
                name.to_lowercase()
            ));
        }
        let verb = if is_published { "published" } else { "kept" };
        tracing::info!(
            event = "run_finished",
            run = number,
            version,
            published = is_published,
            "run {number} has finished, and {verb} version {version}"
        );
        Ok(())
    })
}
