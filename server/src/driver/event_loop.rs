use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fed_cli::Progress;
use fed_federation::server::{Event, ServerStateMachine, Setup, Time, log_required_clients};
use fed_federation::{ClientId, ServerMessage};
use tokio::sync::watch;

use super::initial_state::{InitialState, create_first_commit, load_commit};
use super::polling::PollingClients;
use super::recorder::{Observer, Recorder, RunMode};
use super::status_reporter::StatusReporter;
use super::streams::{ControlStreams, build_label_mismatch};
use crate::grpc::Traffic;
use crate::input::{Assignment, ControlStream, Input};
use crate::metrics::Metrics;
use crate::options::CoordinatorOptions;
use crate::run_directory::RunDirectory;
use crate::status::Status;

/// The longest time between two status updates.
const TICK_INTERVAL: Duration = Duration::from_secs(1);

pub struct DriverResources {
    pub options: CoordinatorOptions,
    pub directory: RunDirectory,
    pub inputs: Receiver<Input>,
    pub traffic: Arc<Traffic>,
    pub status: watch::Sender<Status>,
    pub progress: Weak<Progress>,
    pub observer: Option<Observer>,
    pub mode: RunMode,
}

struct Driver {
    state_machine: ServerStateMachine,
    streams: ControlStreams,
    /// `None` unless the run is a fleet's.
    polling: Option<PollingClients>,
    recorder: Recorder,
    reporter: StatusReporter,
}

pub fn drive_run(resources: DriverResources, initial_state: InitialState) -> Result<Metrics> {
    let DriverResources {
        options,
        directory,
        inputs,
        traffic,
        status,
        progress,
        observer,
        mode,
    } = resources;
    let reporter = StatusReporter::new(status, progress, options.suggests_min_clients);
    let (app, mut first_input) = (&*options.app, None);
    let (commit, tensors) = match initial_state {
        InitialState::Resumed(commit) if commit.checkpoint.is_finished => {
            tracing::info!(event = "already_finished", "this run has already finished");
            if commit.checkpoint.version == 1 && commit.checkpoint.model.population.is_some() {
                tracing::warn!(
                    "an earlier release made its model, which discloses its members' templates; \
                     start a new run to get one that can be shared"
                );
            }
            directory.write_metrics(&commit.metrics)?;
            directory.write_report(&commit.metrics)?;
            return Ok(commit.metrics);
        }
        InitialState::Resumed(commit) => load_commit(app, &directory, *commit)?,
        InitialState::Prepared(state) => *state,
        InitialState::New(model) => create_first_commit(app, &directory, model, &[])?,
        InitialState::AwaitingLabels => {
            let (stream, labels) = wait_for_labels(&inputs)?;
            let model = app.initialize_model(options.seed, &labels)?;
            let state = create_first_commit(app, &directory, model, &labels)?;
            // A model with a row for each label identifies its clients anyway, so they add no noise.
            first_input = Some(Input::Connected {
                stream,
                labels,
                fingerprint: 0,
            });
            state
        }
    };
    if let Some(accountant) = &commit.checkpoint.accountant
        && commit.checkpoint.completed_steps == 0
    {
        log_required_clients(
            &options.settings,
            app,
            accountant,
            commit.checkpoint.later_run_count,
        )?;
    }
    let setup = Setup {
        context: directory.context.clone(),
        app: options.app.clone(),
        min_available_clients: options.min_available_clients,
        statistics_len: commit.statistics_len,
        first_attempt: rand::random(),
    };
    let mut driver = Driver {
        state_machine: ServerStateMachine::new(
            setup,
            commit.checkpoint.clone(),
            tensors,
            Time::ZERO,
        ),
        streams: ControlStreams::new(
            options.settings.client_count,
            commit.labels,
            traffic.clone(),
        ),
        polling: matches!(mode, RunMode::Fleet { .. })
            .then(|| PollingClients::new(&options.settings)),
        recorder: Recorder::new(options.app, directory, commit, traffic, observer, mode),
        reporter,
    };
    driver.recorder.record_start(&driver.state_machine)?;
    driver.reporter.report_commit(driver.recorder.get_metrics());
    (driver.run_event_loop(first_input, &inputs))
        .inspect_err(|_| driver.recorder.write_partial_report())
}

/// Waits for the first client that declares a label map, which only clients know.
fn wait_for_labels(inputs: &Receiver<Input>) -> Result<(ControlStream, Vec<String>)> {
    loop {
        match inputs.recv().context("stopped")? {
            Input::Connected { stream, labels, .. } if labels.is_empty() => {
                stream.reject_with(build_label_mismatch())
            }
            Input::Connected { stream, labels, .. } => return Ok((stream, labels)),
            Input::Fatal(error) => return Err(error),
            _ => {}
        }
    }
}

impl Driver {
    fn run_event_loop(
        &mut self,
        mut input: Option<Input>,
        inputs: &Receiver<Input>,
    ) -> Result<Metrics> {
        let (epoch, mut next_tick) = (Instant::now(), TICK_INTERVAL);
        loop {
            let mut events = Vec::from_iter(self.convert_input(input)?);
            if let (Some(polling), [Event::Tick]) = (&self.polling, &events[..]) {
                events.extend(polling.list_expired().into_iter().map(Event::Disconnected));
            }
            while let Some(event) = events.pop() {
                if let (Some(polling), Event::Disconnected(client) | Event::Evicted(client)) =
                    (&mut self.polling, &event)
                {
                    polling.remove_participant(client);
                }
                if self.state_machine.is_waiting_for_clients() {
                    self.recorder.reset_cost();
                }
                let actions = self.state_machine.handle_event(epoch.elapsed(), event);
                let is_between_steps = actions.outcome.is_some();
                if actions.should_commit {
                    self.recorder
                        .record_commit(&self.state_machine, actions.outcome)?;
                    self.reporter.report_commit(self.recorder.get_metrics());
                }
                for (client, message) in actions.messages {
                    events.extend(self.send_message(client, message));
                }
                if let Some(polling) = &mut self.polling {
                    if self.state_machine.get_step().is_none() {
                        return Ok(self.recorder.get_metrics().clone());
                    }
                    if is_between_steps {
                        polling.end_all_tasks();
                    }
                    for client in polling.take_released() {
                        self.streams.release_stream(&client);
                    }
                }
                // The next step begins immediately, so the state between two is not reported.
                if !is_between_steps {
                    let connected = (self.polling.as_ref()).map_or(
                        self.streams.count_open(),
                        PollingClients::count_participants,
                    );
                    self.reporter
                        .report_activity(&self.state_machine, connected);
                }
                if let Some(result) = actions.exit {
                    result?;
                    return Ok(self.recorder.get_metrics().clone());
                }
            }
            // Check-ins arrive steadily and cause no event, so they must not postpone the tick.
            let deadline = self.state_machine.get_deadline();
            let deadline = deadline.map_or(next_tick, |deadline| deadline.min(next_tick));
            // Queued input is returned before a timeout, so a busy driver drops no punctual client.
            input = match inputs.recv_timeout(deadline.saturating_sub(epoch.elapsed())) {
                Ok(input) => Some(input),
                Err(RecvTimeoutError::Timeout) => {
                    next_tick = epoch.elapsed() + TICK_INTERVAL;
                    None
                }
                Err(RecvTimeoutError::Disconnected) => bail!("stopped"),
            };
        }
    }

    fn send_message(&mut self, client: ClientId, mut message: ServerMessage) -> Option<Event> {
        if let Some(polling) = &mut self.polling {
            message = polling.route_message(&client, message)?;
        }
        self.streams.send_message(client, message)
    }

    /// Gives a participant's new stream its task, or closes it if the task has been cancelled.
    fn start_polled_task(&mut self, stream: ControlStream, labels: &[String]) -> Option<Event> {
        let task = self.polling.as_mut()?.start_task(&stream.client)?;
        let client = stream.client.clone();
        if self.streams.admit_stream(stream, labels).is_none() {
            return Some(Event::Evicted(client));
        }
        [ServerMessage::Welcome, ServerMessage::Task(task)]
            .into_iter()
            .find_map(|message| self.streams.send_message(client.clone(), message))
    }

    /// No `input` stands for a timeout.
    fn convert_input(&mut self, input: Option<Input>) -> Result<Option<Event>> {
        let Some(input) = input else {
            return Ok(Some(Event::Tick));
        };
        let streams = &mut self.streams;
        Ok(match input {
            Input::Connected { stream, labels, .. } if self.polling.is_some() => {
                self.start_polled_task(stream, &labels)
            }
            Input::CheckedIn {
                client,
                fingerprint,
                eligibility,
                reply,
            } => {
                let polling = self
                    .polling
                    .as_mut()
                    .context("only a fleet has check-ins")?;
                let (assignment, event) =
                    polling.record_check_in(client.clone(), fingerprint, eligibility);
                if assignment != Assignment::Rejected {
                    self.state_machine.set_eligibility(client, eligibility);
                }
                reply.send(assignment).ok();
                event
            }
            Input::Withdrawn(client) => {
                let is_participant = |polling: &PollingClients| polling.is_participant(&client);
                (self.polling.as_ref().is_some_and(is_participant))
                    .then_some(Event::Evicted(client))
            }
            Input::Connected {
                stream,
                labels,
                fingerprint,
            } => {
                let client = streams.admit_stream(stream, &labels);
                client.map(|client| Event::Connected {
                    client,
                    fingerprint,
                })
            }
            Input::Disconnected(client, id) => {
                (streams.close_stream(&client, id)).then_some(Event::Disconnected(client))
            }
            Input::Received(client, id, message, _permit) => {
                if !streams.is_current(&client, id) {
                    return Ok(None);
                }
                if let Some(polling) = &mut self.polling {
                    polling.observe_reply(&client, &message);
                }
                Some(Event::Received(client, message))
            }
            Input::UploadRequested {
                client,
                attempt,
                reply,
            } => {
                reply
                    .send(self.state_machine.get_expected_upload_len(&client, attempt))
                    .ok();
                None
            }
            Input::Uploaded {
                client,
                attempt,
                spool,
            } => {
                let bytes = spool.into_bytes().context("cannot read a spooled upload")?;
                Some(Event::Uploaded {
                    client,
                    attempt,
                    bytes,
                })
            }
            Input::Fatal(error) => return Err(error),
        })
    }
}
