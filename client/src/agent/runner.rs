//! `fed-client agent`: executes the state machine's actions.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fed_access::Profile;
use fed_cli::print_result;
use serde::Serialize;
use tokio::io::BufReader;
use tokio::sync::{mpsc, oneshot};
use tokio::time::MissedTickBehavior;

use super::consent::{ask_for_consent, describe_agent_recording};
use super::control::{self, ControlReply, ControlRequest, Listener, Stream};
use super::federation::{Federation, FederationArgs, MigrationReport, run_worker};
use super::indicator::Indicator;
use super::locker::{Locker, Watchdog};
use super::logic::{Action, Activity, Agent, AuditEvent, Input, Recognizer, Request, Status};
use super::platform;
use super::source_kind::SourceKind;
use super::sources::{Source, SourceMessage};
use super::store::{ProfileFile, Store, StoredState, get_wall_time};
use super::system_log::log_event;
use crate::access::{check_model_flag, open_model_store};

const TICK_INTERVAL: Duration = Duration::from_secs(1);
/// At most this much learning is lost if the agent is killed.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
const CAPTURE_RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The profile. The agent creates it if it is missing [default: one in the data directory]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Where keys come from [default: x11 in an X11 session, else the system's own]
    #[arg(long, env = "FED_AGENT_SOURCE")]
    source: Option<SourceKind>,
    /// A shell command that locks the screen [default: the desktop's own]
    #[arg(long, value_name = "CMD", env = "FED_AGENT_LOCK_COMMAND")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    lock_command: Option<String>,
    /// Only log takeovers, and do not lock
    #[arg(long, env = "FED_AGENT_OBSERVE")]
    observe: bool,
    /// Consent to the recording of your typing, without the prompt
    #[arg(long)]
    accept_recording: bool,
    /// How many stored keys complete the enrolment of a keyboard
    #[arg(
        long,
        value_name = "N",
        env = "FED_AGENT_ENROLL_KEYS",
        default_value_t = 1000
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(300..=10_000))]
    enroll_keys: u16,
    /// The model of the first enrolment [default: the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    #[command(flatten)]
    federation: FederationArgs,
}

enum Message {
    Input(Input),
    Control(ControlRequest, oneshot::Sender<ControlReply>),
    /// With polkit's answer, which is `None` if it cannot ask the user.
    Authentication(Request, Option<bool>, oneshot::Sender<ControlReply>),
}

pub fn run_agent(args: AgentArgs) -> Result<()> {
    platform::protect_process();
    if args.federation.is_worker {
        return run_worker(args.federation);
    }
    // A window is too small to share, and idle workers would spin after each one.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1);
    pool.use_current_thread().build_global()?;
    let store = Store::open()?;
    let state = match StoredState::load(&store.directory)? {
        Some(state) => state,
        None if args.accept_recording => StoredState::from_consent(),
        None => {
            ask_for_consent(&describe_agent_recording())?;
            StoredState::from_consent()
        }
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async { Runner::start(args, store, state).await?.run().await });
    runtime.shutdown_background();
    result
}

struct Runner {
    agent: Agent,
    kind: SourceKind,
    source: Source,
    indicator: Indicator,
    store: Store,
    state: StoredState,
    profile_file: ProfileFile,
    locker: Locker,
    /// Dropping it locks the screen.
    watchdog: Option<Watchdog>,
    federation: Federation,
    listener: Listener,
    sender: mpsc::UnboundedSender<Message>,
    receiver: mpsc::UnboundedReceiver<Message>,
    /// The requester that waits for an unlock.
    pending_reply: Option<oneshot::Sender<ControlReply>>,
    saved_at: Instant,
    has_failed_save: bool,
    capture_failed_at: Option<Instant>,
    is_erased: bool,
}

impl Runner {
    async fn start(args: AgentArgs, mut store: Store, mut state: StoredState) -> Result<Self> {
        let kind = args.source.unwrap_or_else(SourceKind::detect_default);
        let path = (args.profile).unwrap_or_else(|| store.directory.join("profile.json"));
        let (profile_file, profile) = ProfileFile::load(path)?;
        let models = open_model_store(args.model.clone())?;
        match (&args.model, &profile) {
            // Otherwise a wrong directory would fail only at the end of the enrolment.
            (Some(directory), None) => drop(fed_model::Model::load(directory)?),
            // A federation moves the profile to other models.
            (Some(_), Some(profile)) if args.federation.credentials.is_none() => {
                check_model_flag(&models, [profile])?;
            }
            _ => {}
        }
        let typing = store.load_typing().await.unwrap_or_else(|error| {
            tracing::warn!(
                event = "typing_unavailable",
                "no typing is stored for now: {error:#}"
            );
            Default::default()
        });
        platform::release_memory();
        let recognizer = Recognizer::new(profile, typing, models)?;
        let federation = Federation::new(&args.federation);
        let mut source = Source::open(kind).await?;
        if !state.is_paused {
            source.start_capture().await?;
        }
        state.profile = Some(profile_file.path.clone());
        store.save_state(&state)?;
        let locker = Locker {
            command: args.lock_command,
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        let (key_count, now) = (args.enroll_keys.into(), get_wall_time());
        Ok(Self {
            agent: Agent::new(recognizer, args.observe, key_count, state.is_paused, now),
            listener: Listener::bind(&store.directory)
                .context("cannot create the control socket")?,
            watchdog: (!args.observe)
                .then(|| Watchdog::spawn(&locker))
                .transpose()?,
            indicator: Indicator::new(kind),
            kind,
            source,
            store,
            state,
            profile_file,
            locker,
            federation,
            sender,
            receiver,
            pending_reply: None,
            saved_at: Instant::now(),
            has_failed_save: false,
            capture_failed_at: None,
            is_erased: false,
        })
    }

    /// Only `erase` and the end of standard input stop the agent without a lock.
    async fn run(mut self) -> Result<()> {
        let result = self.handle_messages().await;
        if let Some(watchdog) = self.watchdog.take().filter(|_| result.is_ok()) {
            watchdog.disarm_watchdog();
        }
        if !self.is_erased {
            self.save_changes();
        }
        self.indicator.hide_text().await;
        result
    }

    async fn handle_messages(&mut self) -> Result<()> {
        let mut stop_signal = std::pin::pin!(fed_cli::wait_for_signal());
        let mut ticks = tokio::time::interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let model = self.agent.get_status().model;
        let needs_enrolment = model.is_none();
        self.emit_event(&AuditEvent::Started { model });
        let session = self.source.get_session();
        self.handle_input(Input::Session(session)).await?;
        self.update_capture().await?;
        if needs_enrolment {
            self.request_first_enrolment().await?;
        }
        platform::release_memory();
        while !self.is_erased {
            tokio::select! {
                signal = &mut stop_signal => {
                    signal.context("cannot listen for signals")?;
                    bail!("stopped by a signal");
                }
                message = self.source.receive_message() => match message? {
                    SourceMessage::Input(input) => self.handle_source_input(input).await?,
                    SourceMessage::CaptureFailed(error) => {
                        tracing::warn!(event = "capture_failed", "the capture failed: {error:#}");
                        self.capture_failed_at = Some(Instant::now());
                        self.update_capture().await?;
                    }
                    SourceMessage::StatusRequest => {
                        self.save_changes();
                        self.print_line(&StatusLine { status: self.get_status() });
                    }
                    SourceMessage::End => return self.handle_input(Input::EventsLost).await,
                },
                Some(message) = self.receiver.recv() => self.handle_message(message).await?,
                Ok((stream, process_id)) = self.listener.accept_stream() => {
                    tokio::spawn(serve_connection(stream, process_id, self.sender.clone()));
                }
                report = self.federation.receive_report() => self.apply_migration(report),
                _ = ticks.tick() => self.handle_tick().await?,
            }
        }
        // The requester's task writes its reply.
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(())
    }

    async fn request_first_enrolment(&mut self) -> Result<()> {
        // The program that writes the events could send an unlock at any time.
        if self.kind == SourceKind::Stdin {
            return self.handle_input(Input::Unlock).await;
        }
        let sender = self.sender.clone();
        tokio::spawn(async move {
            let answer = platform::authenticate_user(Request::Enroll, std::process::id()).await;
            if answer == Some(true) {
                let input = Input::Authorized(Request::Enroll);
                sender.send(Message::Input(input)).ok();
            }
        });
        Ok(())
    }

    async fn handle_source_input(&mut self, input: Input) -> Result<()> {
        let is_key = matches!(input, Input::Key(_));
        if is_key {
            self.federation.stop_worker();
        }
        if let Input::Session(session) = &input
            && session.activity == Activity::Locked
            && !session.id.is_empty()
            && self.watchdog.is_some()
        {
            tokio::spawn(platform::enforce_lock(session.id.clone()));
        }
        self.handle_input(input).await?;
        if !is_key {
            self.update_capture().await?;
        }
        Ok(())
    }

    async fn handle_message(&mut self, message: Message) -> Result<()> {
        let (input, reply) = match message {
            Message::Input(input) => (input, None),
            Message::Control(ControlRequest::Resume, reply) => (Input::Resume, Some(reply)),
            Message::Control(_, reply) => (Input::Tick, Some(reply)),
            Message::Authentication(request, Some(true), reply) => {
                (Input::Authorized(request), Some(reply))
            }
            Message::Authentication(request, None, reply) if self.pending_reply.is_none() => {
                self.pending_reply = Some(reply);
                (Input::AuthenticateByLock(request), None)
            }
            Message::Authentication(request, _, reply) => {
                self.emit_event(&AuditEvent::Denied { request });
                reply.send(Err("you were not authenticated".into())).ok();
                return Ok(());
            }
        };
        self.handle_input(input).await?;
        self.update_capture().await?;
        reply.map(|reply| reply.send(Ok(self.get_status())));
        Ok(())
    }

    async fn handle_input(&mut self, input: Input) -> Result<()> {
        if self.pending_reply.as_ref().is_some_and(|r| r.is_closed()) {
            self.execute_input(Input::RequestCancelled).await?;
        }
        self.execute_input(input).await
    }

    async fn execute_input(&mut self, input: Input) -> Result<()> {
        let (events, actions) = self.agent.handle_input(input, get_wall_time())?;
        let mut granted_reply = None;
        events.iter().for_each(|event| self.emit_event(event));
        for action in actions {
            match action {
                Action::Lock { lock_id } => {
                    let (locker, sender) = (self.locker.clone(), self.sender.clone());
                    std::thread::spawn(move || {
                        sender
                            .send(Message::Input(locker.run_command(lock_id)))
                            .ok()
                    });
                }
                Action::Report(decision) => self.print_line(&decision),
                Action::Reply { is_granted: true } => granted_reply = self.pending_reply.take(),
                Action::Reply { is_granted: false } => {
                    let reason = "you were not authenticated: polkit cannot ask you, and the \
                                  screen was not locked and then unlocked within 30 seconds";
                    (self.pending_reply.take()).map(|reply| reply.send(Err(reason.into())));
                }
                Action::Save => self.save_changes(),
                Action::Erase => {
                    self.federation.stop_worker();
                    self.is_erased = true;
                    self.store.erase_data(Some(&self.profile_file.path)).await?;
                }
            }
        }
        granted_reply.map(|reply| reply.send(Ok(self.get_status())));
        Ok(())
    }

    /// Starts or stops the capture, and shows the indicator before the next key is handled.
    async fn update_capture(&mut self) -> Result<()> {
        let may_retry = |instant: Instant| instant.elapsed() >= CAPTURE_RETRY_INTERVAL;
        if self.is_erased {
            return Ok(());
        } else if self.agent.is_paused() {
            self.source.stop_capture();
        } else if self.capture_failed_at.is_none_or(may_retry) {
            let result = self.source.start_capture().await;
            if let (Err(error), None) = (&result, self.capture_failed_at) {
                tracing::warn!(event = "capture_failed", "{error:#}");
            }
            self.capture_failed_at = result.err().map(|_| Instant::now());
        }
        // The text depends on whether the indicator can be shown, so a change takes two passes.
        loop {
            let text = self.agent.get_status().to_string();
            let session = self.source.get_session();
            self.indicator.show_text(text.clone(), session).await;
            let is_available = self.source.is_capturing() && self.indicator.permits_recording();
            (self.handle_input(Input::CaptureAvailable(is_available))).await?;
            if !is_available || self.agent.get_status().to_string() == text {
                return Ok(());
            }
        }
    }

    async fn handle_tick(&mut self) -> Result<()> {
        platform::notify_service_manager();
        self.handle_input(Input::Tick).await?;
        self.update_capture().await?;
        if self.watchdog.as_mut().is_some_and(Watchdog::has_exited) {
            self.watchdog = Some(Watchdog::spawn(&self.locker)?);
            // Killing the watchdog and then the agent would otherwise avoid the lock.
            self.handle_input(Input::CaptureAvailable(false)).await?;
        }
        if let Err(error) = self.restore_profile() {
            tracing::warn!(event = "save_failed", "{error:#}");
        }
        if self.saved_at.elapsed() >= SAVE_INTERVAL {
            if !self.store.has_loaded_typing()
                && let Ok(typing) = self.store.load_typing().await
            {
                self.agent.recognizer.replace_typing(typing);
            }
            self.save_changes();
        }
        let idle_time = self.agent.get_idle_time(get_wall_time());
        let idle_time = Some(idle_time).filter(|_| !self.agent.is_paused());
        (self.federation).update_worker(idle_time, &self.agent.recognizer);
        Ok(())
    }

    fn apply_migration(&mut self, report: MigrationReport) {
        let replace_profile = |profile: Profile| {
            (self.agent.recognizer).replace_profile(profile, open_model_store(None)?)
        };
        if let Some(Err(error)) = report.profile.map(replace_profile) {
            return tracing::warn!(event = "migration_failed", "{error:#}");
        }
        self.save_changes();
        self.emit_event(&AuditEvent::Migration {
            version: report.version,
            model: report.model,
            result: report.result,
        });
    }

    fn restore_profile(&mut self) -> Result<()> {
        let profile = self.agent.recognizer.get_profile();
        if let Some(reason) = self.profile_file.restore_profile(profile)? {
            self.emit_event(&AuditEvent::ProfileRestored { reason });
        }
        Ok(())
    }

    /// A full disk must not end the authentication, so a failure is logged and retried.
    fn save_changes(&mut self) {
        self.saved_at = Instant::now();
        let has_changes = self.agent.recognizer.take_changes() || self.has_failed_save;
        let mut save = || {
            self.restore_profile()?;
            if self.state.is_paused != self.agent.is_paused() || self.has_failed_save {
                self.state.is_paused = self.agent.is_paused();
                self.store.save_state(&self.state)?;
            }
            if has_changes {
                let recognizer = &self.agent.recognizer;
                self.store.save_typing(recognizer.get_typing())?;
                if let Some(profile) = recognizer.get_profile() {
                    self.profile_file.save_profile(profile)?;
                }
            }
            anyhow::Ok(())
        };
        let result = save().inspect_err(|error| tracing::warn!(event = "save_failed", "{error:#}"));
        self.has_failed_save = result.is_err();
        if has_changes {
            platform::release_memory();
        }
    }

    fn get_status(&self) -> Status {
        Status {
            profile: Some(self.profile_file.path.clone()),
            ..self.agent.get_status()
        }
    }

    fn emit_event(&self, event: &AuditEvent) {
        log_event(event);
        self.print_line(event);
    }

    /// For the program that writes the events.
    fn print_line(&self, line: &impl Serialize) {
        if self.kind == SourceKind::Stdin
            && let Ok(line) = serde_json::to_string(line)
        {
            print_result(line);
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "status")]
struct StatusLine {
    #[serde(flatten)]
    status: Status,
}

async fn serve_connection(
    stream: Stream,
    process_id: Option<u32>,
    sender: mpsc::UnboundedSender<Message>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let request = control::read_message(&mut stream);
    let request = tokio::time::timeout(control::REQUEST_READ_TIMEOUT, request).await;
    let request = request.ok()?.ok()?;
    let submit_request = async {
        let (reply_sender, reply) = oneshot::channel();
        let message = match (request, process_id) {
            (ControlRequest::Privileged(request), Some(process_id)) => {
                let answer = platform::authenticate_user(request, process_id).await;
                Message::Authentication(request, answer, reply_sender)
            }
            (ControlRequest::Privileged(request), None) => {
                Message::Authentication(request, None, reply_sender)
            }
            _ => Message::Control(request, reply_sender),
        };
        sender.send(message).ok()?;
        reply.await.ok()
    };
    let reply = tokio::select! {
        reply = submit_request => reply?,
        () = control::wait_for_close(&mut stream) => return None,
    };
    control::write_message(&mut stream, &reply).await.ok()
}
