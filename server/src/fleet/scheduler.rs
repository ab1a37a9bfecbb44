//! Starts each run when it is due, and keeps the database and the shared state in step.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::time::sleep;

use super::catalog::{Catalog, get_error_rates};
use super::directory::FleetDirectory;
use super::options::FleetOptions;
use super::run::ActiveRun;
use super::shared_state::SharedState;
use super::store::{ClientCounts, FleetRecord, RunCounts, RunOutcome, Store, Timestamp};
use crate::status::{FleetStatus, PrivacySpent, VersionStatus};

/// How soon another process's rollback takes effect, and a check-in is stored.
const TICK_INTERVAL: Duration = Duration::from_millis(500);

/// Between two log entries on what the coordinator waits for.
const MIN_LOG_INTERVAL: Duration = Duration::from_secs(5);

/// The delay after a failed run, if `--interval` is longer.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(15);

/// Counting scans every client, so it takes at most this fraction of the time.
const COUNTING_DUTY_CYCLE: f64 = 0.01;

/// The number of latest versions on the status page.
const MAX_LISTED_VERSIONS: usize = 20;

pub struct Scheduler {
    pub options: FleetOptions,
    pub directory: FleetDirectory,
    pub store: Store,
    pub state: Arc<SharedState>,
}

impl Scheduler {
    /// Returns only if the database or the disk fails. It may then be called again.
    pub async fn run_until_error(&self) -> anyhow::Error {
        let Err(error) = tokio::select! {
            result = self.schedule_runs() => result,
            result = self.store_check_ins() => result,
        };
        error
    }

    async fn schedule_runs(&self) -> Result<Infallible> {
        let (mut last_description, mut next_log) = (String::new(), Instant::now());
        loop {
            let fleet = self.refresh_catalog().await?;
            let (delay, waiting_for) =
                self.schedule_next_run(&fleet, self.store.count_runs().await?);
            let has_enough_clients = self.state.lock_admission().has_enough_clients();
            if has_enough_clients || self.store.find_open_run().await?.is_some() {
                let run = ActiveRun::start(
                    &self.options,
                    &self.directory,
                    &self.store,
                    &self.state,
                    &fleet,
                );
                if let Some(run) = run.await? {
                    self.state
                        .lock_admission()
                        .schedule_run(None, Instant::now());
                    self.supervise_run(run).await?;
                }
                continue;
            }
            if waiting_for != last_description && Instant::now() >= next_log {
                tracing::info!(event = "waiting", "waiting for {waiting_for}");
                (last_description, next_log) =
                    (waiting_for.clone(), Instant::now() + MIN_LOG_INTERVAL);
            }
            self.state.status.send_modify(|status| {
                status.phase = if delay == Some(Duration::ZERO) {
                    "waiting"
                } else {
                    "idle"
                }
                .into();
                (status.waiting_for, status.clients_connected, status.cohort) = (waiting_for, 0, 0);
            });
            tokio::select! {
                () = sleep(delay.filter(|delay| !delay.is_zero()).unwrap_or(TICK_INTERVAL).min(TICK_INTERVAL)) => {}
                () = self.state.quorum_reached.notified() => {}
            }
        }
    }

    /// Returns the delay until the next run is due, if one may start, and the text after "waiting for".
    pub fn schedule_next_run(
        &self,
        fleet: &FleetRecord,
        runs: RunCounts,
    ) -> (Option<Duration>, String) {
        self.state.status.send_modify(|status| {
            status.privacy = fleet.accountant.as_ref().map(PrivacySpent::from);
            let fleet = status.fleet.get_or_insert_default();
            (fleet.runs_finished, fleet.runs_failed) =
                (runs.finished_count as u64, runs.failed_count as u64);
        });
        let (mut admission, now) = (self.state.lock_admission(), Instant::now());
        if let Some(accountant) = &fleet.accountant
            && (runs.charged_count >= self.options.get_planned_runs().into()
                || accountant.is_exhausted())
        {
            admission.schedule_run(None, now);
            return (
                None,
                "nothing: the privacy budget is spent, so no further run starts".into(),
            );
        }
        let interval = match fleet.is_retry {
            true => self.options.args.interval.min(MAX_RETRY_DELAY),
            false => self.options.args.interval,
        };
        let due_at = (fleet.scheduled_from)
            .map(|start| Timestamp(start.0.saturating_add(interval.as_millis() as i64)));
        let remaining_millis = due_at.map_or(0, |due_at| {
            due_at.0.saturating_sub(Timestamp::now().0).max(0)
        });
        let delay = Duration::from_millis(remaining_millis as u64);
        admission.schedule_run(Some(delay), now);
        admission.expire_candidates(now);
        let waiting_for = match due_at.filter(|_| !delay.is_zero()) {
            Some(due_at) => format!("the next run, at {due_at}"),
            None => admission.describe_wait(),
        };
        (Some(delay), waiting_for)
    }

    /// Returns when `run` has finished, failed, stalled or been cancelled by a rollback.
    async fn supervise_run(&self, mut run: ActiveRun) -> Result<()> {
        let timeouts = self.options.template.settings.timeouts;
        let (mut last_progress, mut last_round, mut has_stalled) = (Instant::now(), 0, false);
        let result = loop {
            tokio::select! {
                result = &mut run.driver => break result,
                () = sleep(TICK_INTERVAL) => {}
            }
            self.refresh_catalog().await?;
            let (is_waiting, round) = {
                let status = self.state.status.borrow();
                (status.phase == "waiting", status.round)
            };
            if !is_waiting || round != last_round {
                (last_progress, last_round) = (Instant::now(), round);
            }
            // By then, every available client has been invited twice.
            let poll_interval = self.state.lock_admission().get_poll_interval();
            has_stalled |= last_progress.elapsed()
                > 2 * (poll_interval + timeouts.keepalive + timeouts.rejoin);
            if has_stalled || self.store.find_open_run().await?.as_ref() != Some(&run.key) {
                run.request_stop();
            }
        };
        if let Err(error) = result.map_err(anyhow::Error::from).flatten() {
            let error = if has_stalled {
                anyhow!("too few clients remained available")
            } else {
                error
            };
            let number = run.key.number;
            match self.store.end_run(&run.key, &RunOutcome::Failed).await? {
                Some(_) => tracing::warn!(
                    event = "run_failed",
                    run = number,
                    "run {number} has failed, and the model is unchanged: {error:#}"
                ),
                None => tracing::info!(
                    event = "run_cancelled",
                    run = number,
                    "run {number} is cancelled"
                ),
            }
        }
        run.discard_checkpoint();
        // Participants learn of the end of the run together with its model and the next run's time.
        let fleet = self.refresh_catalog().await?;
        self.schedule_next_run(&fleet, self.store.count_runs().await?);
        Ok(())
    }

    /// Serves the current version, after a publication or a rollback.
    async fn refresh_catalog(&self) -> Result<FleetRecord> {
        let fleet = self.store.read_fleet().await?;
        if fleet.revision != self.state.get_catalog().revision {
            let catalog = Catalog::load(&self.store, &fleet).await?;
            let (model, config) = (catalog.get_current(), self.options.run.config.clone());
            self.directory
                .export_model(&self.store, model, config)
                .await?;
            let (version, digest) = (model.version, model.digest.clone());
            self.state.catalog.send_replace(Arc::new(catalog));
            tracing::info!(
                event = "model_served",
                version,
                digest,
                "the fleet's model is now version {version}"
            );
        }
        Ok(fleet)
    }

    /// Stores check-ins in batches. A crash loses the last, whose clients check in again.
    async fn store_check_ins(&self) -> Result<Infallible> {
        let (mut counts, mut next_count) = (ClientCounts::default(), Instant::now());
        loop {
            let check_ins = std::mem::take(&mut self.state.lock_check_ins().latest);
            if !check_ins.is_empty() {
                self.store.save_check_ins(&check_ins).await?;
            }
            let start = Instant::now();
            if start >= next_count {
                counts = self.store.count_clients().await?;
                next_count = start
                    + start
                        .elapsed()
                        .div_f64(COUNTING_DUTY_CYCLE)
                        .min(Duration::from_mins(1));
                self.state.lock_admission().active_client_count = counts.active_count;
            }
            self.report_counts(&counts);
            sleep(TICK_INTERVAL).await;
        }
    }

    pub fn report_counts(&self, counts: &ClientCounts) {
        let catalog = self.state.get_catalog();
        let current_version = catalog.get_current().version;
        let first_listed = catalog.versions.len().saturating_sub(MAX_LISTED_VERSIONS);
        let listed = (catalog.versions.iter().enumerate())
            .filter(|(index, model)| *index >= first_listed || model.version == current_version);
        let versions = Vec::from_iter(listed.map(|(_, model)| VersionStatus {
            version: model.version as u64,
            digest: model.digest.clone(),
            created: model.created.to_string(),
            withdrawn: model.is_withdrawn,
            clients: counts.by_version.get(&model.version).copied().unwrap_or(0),
            error_rates: get_error_rates(model),
        }));
        let check_ins = self.state.lock_check_ins().total_count;
        self.state.status.send_modify(|status| {
            let fleet = status.fleet.take().unwrap_or_default();
            status.fleet = Some(FleetStatus {
                current_version: current_version as u64,
                versions,
                clients_known: counts.known_count,
                clients_active: counts.active_count,
                check_ins,
                ..fleet
            });
        });
    }
}
