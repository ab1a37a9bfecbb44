//! Commits the state machine's checkpoint with the metrics, and publishes the results.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use fed_federation::server::{Checkpoint, GlobalModel, ServerApp, ServerStateMachine, StepOutcome};
use fed_secagg::Step;

use crate::cost::Cost;
use crate::grpc::Traffic;
use crate::metrics::Metrics;
use crate::run_directory::{Commit, RunDirectory};
use crate::status::PrivacySpent;

/// Called at each milestone, and may add to the metrics. The run waits for it.
pub type Observer = Box<dyn FnMut(Milestone, GlobalModel<'_>, &mut Metrics) -> Result<()> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub enum Milestone {
    /// This process starts or resumes the run.
    Start,
    /// The last of `metrics.rounds` has ended.
    RoundEnd,
    /// The published model is chosen. A run that resumes here reaches it again.
    Finish,
}

pub enum RunMode {
    /// Clients stay connected, and the run ends when all have saved its `model/`.
    Standalone,
    /// Clients poll, and the run ends at [`Milestone::Finish`], where the fleet publishes its model.
    Fleet {
        /// Called before each commit, and so before any message that depends on it.
        before_commit: CommitHook,
    },
}

type CommitHook = Box<dyn FnMut(&Checkpoint) -> Result<()> + Send>;

pub struct Recorder {
    app: Arc<dyn ServerApp>,
    directory: RunDirectory,
    commit: Commit,
    traffic: Arc<Traffic>,
    observer: Option<Observer>,
    mode: RunMode,
    step_start: Instant,
}

impl Recorder {
    pub fn new(
        app: Arc<dyn ServerApp>,
        directory: RunDirectory,
        commit: Commit,
        traffic: Arc<Traffic>,
        observer: Option<Observer>,
        mode: RunMode,
    ) -> Self {
        Self {
            app,
            directory,
            commit,
            traffic,
            observer,
            mode,
            step_start: Instant::now(),
        }
    }

    pub fn get_metrics(&self) -> &Metrics {
        &self.commit.metrics
    }

    /// Excludes the time and traffic so far from the current step's cost.
    pub fn reset_cost(&mut self) {
        self.step_start = Instant::now();
        self.traffic.take_counts();
    }

    pub fn record_start(&mut self, state: &ServerStateMachine) -> Result<()> {
        self.notify_observer(state, Milestone::Start)?;
        self.write_commit(state)?;
        self.publish_results(state)
    }

    pub fn record_commit(
        &mut self,
        state: &ServerStateMachine,
        outcome: Option<StepOutcome>,
    ) -> Result<()> {
        let Some(outcome) = outcome else {
            return self.write_commit(state);
        };
        let (bytes_up, bytes_down) = self.traffic.take_counts();
        let seconds = self.step_start.elapsed().as_secs_f64();
        self.commit.metrics.record_outcome(
            &outcome,
            Cost {
                seconds,
                bytes_up,
                bytes_down,
            },
        );
        if let Step::Round(_) = outcome.step {
            self.notify_observer(state, Milestone::RoundEnd)?;
        }
        self.step_start = Instant::now();
        self.write_commit(state)?;
        self.publish_results(state)
    }

    fn write_commit(&mut self, state: &ServerStateMachine) -> Result<()> {
        let checkpoint = state.get_checkpoint();
        if let RunMode::Fleet { before_commit } = &mut self.mode {
            before_commit(checkpoint)?;
        }
        self.commit.checkpoint.clone_from(checkpoint);
        self.commit.metrics.privacy = checkpoint.accountant.as_ref().map(PrivacySpent::from);
        self.directory
            .write_commit(&self.commit, state.get_model().tensors)
    }

    /// Must follow the commit, so that a resumed run cannot differ from the published model.
    fn publish_results(&mut self, state: &ServerStateMachine) -> Result<()> {
        if state.get_step().is_some() {
            return self.directory.write_metrics(&self.commit.metrics);
        }
        match self.mode {
            RunMode::Standalone => {
                (self.directory.get_model_directory())
                    .write(|path| self.app.save_model(state.get_model(), path))?;
                self.notify_observer(state, Milestone::Finish)?;
                self.write_final_results()
            }
            // A run that the fleet has ended never resumes, so its files come first.
            RunMode::Fleet { .. } => {
                self.write_final_results()?;
                self.notify_observer(state, Milestone::Finish)
            }
        }
    }

    fn write_final_results(&self) -> Result<()> {
        self.directory.write_report(&self.commit.metrics)?;
        self.directory.write_metrics(&self.commit.metrics)
    }

    /// The report of a run that ends early, if it can still be written.
    pub fn write_partial_report(&self) {
        self.directory.write_report(&self.commit.metrics).ok();
    }

    fn notify_observer(&mut self, state: &ServerStateMachine, milestone: Milestone) -> Result<()> {
        let Some(observer) = &mut self.observer else {
            return Ok(());
        };
        observer(milestone, state.get_model(), &mut self.commit.metrics)
    }
}
