//! Reports what the run is waiting for, on the status page and the progress line.

use std::sync::Weak;
use std::time::{Duration, Instant};

use fed_cli::Progress;
use fed_federation::RunContext;
use fed_federation::server::{ServerStateMachine, describe_initial_wait};
use fed_secagg::{MIN_COHORT_SIZE, Step};
use tokio::sync::watch;

use crate::metrics::Metrics;
use crate::status::{RoundStatus, Status};

/// `--min-clients` is suggested when the number of clients has been constant for this long.
const SUGGESTION_DELAY: Duration = Duration::from_secs(10);

pub fn build_initial_status(context: &RunContext) -> Status {
    let settings = &context.settings;
    Status {
        run: context.run_id.clone(),
        phase: "waiting".into(),
        waiting_for: describe_initial_wait(0, settings.client_count),
        rounds: settings.rounds,
        clients_expected: settings.client_count,
        secure_aggregation: settings.secure_aggregation,
        ..Status::default()
    }
}

pub struct StatusReporter {
    status: watch::Sender<Status>,
    progress: Weak<Progress>,
    /// When the number of clients last changed. `None` if no suggestion is due.
    unchanged_since: Option<Instant>,
}

impl StatusReporter {
    pub fn new(
        status: watch::Sender<Status>,
        progress: Weak<Progress>,
        suggests_min_clients: bool,
    ) -> Self {
        Self {
            status,
            progress,
            unchanged_since: suggests_min_clients.then(Instant::now),
        }
    }

    pub fn report_activity(&mut self, state: &ServerStateMachine, connected: usize) {
        let activity = state.get_activity();
        let (phase, message) = (
            activity.phase,
            format!("waiting for {}", activity.waiting_for),
        );
        if let Some(progress) = self.progress.upgrade() {
            progress.set_message(&message);
        }
        if connected != self.status.borrow().clients_connected {
            tracing::debug!(event = "waiting", connected, phase, "{message}");
            self.unchanged_since = self.unchanged_since.map(|_| Instant::now());
        }
        let is_stalled = state.is_waiting_for_clients()
            && state.get_checkpoint().completed_steps == 0
            && connected >= MIN_COHORT_SIZE;
        if (self
            .unchanged_since
            .take_if(|since| is_stalled && since.elapsed() >= SUGGESTION_DELAY))
        .is_some()
        {
            let command =
                fed_shell::format_command_with(&[("--min-clients", &connected.to_string())]);
            tracing::info!(
                event = "waiting",
                connected,
                phase,
                "{message}. To start with these: {command}"
            );
        }
        self.status.send_modify(|status| {
            status.phase = phase.into();
            status.waiting_for = activity.waiting_for;
            status.cohort = activity.cohort_size;
            status.clients_connected = connected;
            status.failed_attempts = state.count_failed_attempts();
            status.round = match state.get_step() {
                Some(Step::Round(round)) => round,
                _ => status.rounds,
            };
        });
    }

    pub fn report_commit(&self, metrics: &Metrics) {
        self.status.send_modify(|status| {
            status.privacy.clone_from(&metrics.privacy);
            let new_rounds = metrics.rounds.iter().skip(status.history.len());
            status.history.extend(new_rounds.map(|round| RoundStatus {
                round: round.round,
                clients: round.clients,
                cost: round.cost,
                loss: round.loss,
            }));
            if let Some(progress) = self.progress.upgrade() {
                progress.set_position(status.history.len(), status.rounds as usize);
            }
        });
    }
}
