//! Takes part in a fleet's runs from a child process, which has the lowest priority, ends at the
//! next key, and returns its memory to the system. Typing and profiles travel only through pipes.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fed_access::{Migration, Profile, RetainedTyping};
use fed_client::PrivacyPolicy;
use fed_client::fleet::{
    FileLedger, FleetMember, Identity, MemberHost, MemberSettings, PublishedModel,
};
use fed_keystrokes::{Corpus, User};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::task::JoinHandle;

use super::logic::Recognizer;
use super::platform;
use super::store::get_agent_directory;
use crate::access::open_model_store;

/// After the worker has failed, as with revoked credentials.
const RESTART_DELAY: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct FederationArgs {
    /// A file from `fed-server invite`: take part in that coordinator's runs, and use its models
    #[arg(long, value_name = "FILE", env = "FED_AGENT_CREDENTIALS")]
    pub credentials: Option<PathBuf>,
    /// Take part only after this long without a key, and on mains power
    #[arg(
        long,
        value_name = "SECONDS",
        env = "FED_AGENT_IDLE_AFTER",
        default_value_t = 300
    )]
    idle_after: u32,
    #[command(flatten)]
    policy: PrivacyPolicy,
    /// The agent adds this to its own arguments, to start the child process
    #[arg(long = "worker", hide = true)]
    pub is_worker: bool,
}

/// The first line of the worker's input. The worker exits when that input ends.
#[derive(Serialize, Deserialize)]
struct WorkerInput {
    profile: Profile,
    typing: RetainedTyping,
}

/// A line of the worker's output.
#[derive(Serialize, Deserialize)]
pub struct MigrationReport {
    pub version: u64,
    pub model: String,
    pub result: serde_json::Value,
    /// Present if the profile has switched to `model`.
    pub profile: Option<Profile>,
}

/// Dropping it kills the process.
struct Worker {
    _process: Child,
    /// Holds the input pipe open once it has written the input.
    _writer: JoinHandle<ChildStdin>,
    reports: Lines<BufReader<ChildStdout>>,
}

/// The agent's side. Without credentials it does nothing.
pub struct Federation {
    has_credentials: bool,
    idle_timeout: Duration,
    worker: Option<Worker>,
    failed_at: Option<Instant>,
}

impl Federation {
    pub fn new(args: &FederationArgs) -> Self {
        // Missing credentials must not stop the authentication, so this is only a warning.
        if let Some(path) = args.credentials.as_ref().filter(|path| !path.exists()) {
            let path = fed_shell::quote_word(path);
            tracing::warn!(
                event = "federation_failed",
                "--credentials {path} does not exist"
            );
        }
        Self {
            has_credentials: args.credentials.is_some(),
            idle_timeout: Duration::from_secs(args.idle_after.into()),
            worker: None,
            failed_at: None,
        }
    }

    /// `idle_time` is `None` while the agent is paused.
    pub fn update_worker(&mut self, idle_time: Option<Duration>, recognizer: &Recognizer) {
        let Some(profile) = recognizer.get_profile().filter(|_| self.has_credentials) else {
            return;
        };
        if idle_time.is_none_or(|time| time < self.idle_timeout) || !platform::is_on_mains_power() {
            return self.stop_worker();
        }
        if self.worker.is_some() || self.failed_at.is_some_and(|t| t.elapsed() < RESTART_DELAY) {
            return;
        }
        let input = WorkerInput {
            profile: profile.clone(),
            typing: select_enrolled_typing(recognizer.get_typing(), profile),
        };
        match spawn_worker(&input) {
            Ok(worker) => self.worker = Some(worker),
            Err(error) => self.record_failure(error),
        }
    }

    /// The profile may change after this, so a report that is still in the pipe is dropped.
    pub fn stop_worker(&mut self) {
        self.worker = None;
    }

    /// Cancel-safe.
    pub async fn receive_report(&mut self) -> MigrationReport {
        if let Some(worker) = &mut self.worker {
            let line = worker.reports.next_line().await.ok().flatten();
            match line.and_then(|line| serde_json::from_str(&line).ok()) {
                Some(report) => return report,
                None => self.record_failure(anyhow::anyhow!("the worker process has ended")),
            }
        }
        std::future::pending().await
    }

    fn record_failure(&mut self, error: anyhow::Error) {
        (self.worker, self.failed_at) = (None, Some(Instant::now()));
        tracing::warn!(
            event = "federation_failed",
            "{error:#}; retrying in ten minutes"
        );
    }
}

/// Without the typing of an unfinished enrolment, which a migration would otherwise complete.
pub fn select_enrolled_typing(typing: &RetainedTyping, profile: &Profile) -> RetainedTyping {
    let mut typing = typing.clone();
    for keyboard in typing.list_keyboards().into_iter().flatten() {
        if !profile.has_keyboard(&keyboard) {
            typing.remove_keyboard(Some(&keyboard));
        }
    }
    typing
}

fn spawn_worker(input: &WorkerInput) -> Result<Worker> {
    let mut line = serde_json::to_vec(input)?;
    line.push(b'\n');
    let mut command = platform::create_idle_command()?;
    command.args(std::env::args_os().skip(1));
    command.arg("--worker").kill_on_drop(true);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot start the worker process")?;
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut stdin, stdout) = pipes.context("the worker process has no pipes")?;
    Ok(Worker {
        _process: child,
        _writer: tokio::spawn(async move {
            stdin.write_all(&line).await.ok();
            stdin
        }),
        reports: BufReader::new(stdout).lines(),
    })
}

/// The child process.
pub fn run_worker(args: FederationArgs) -> Result<()> {
    let credentials = args.credentials.context("--credentials is missing")?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let input = serde_json::from_str(&std::mem::take(&mut line)).ok();
    let WorkerInput { profile, typing } = input.context("only the agent runs this command")?;
    std::thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        std::process::exit(0);
    });
    let host = Host {
        profile: Mutex::new(profile),
        typing,
    };
    fed_cli::run_until_signal(async {
        let identity = Identity::Credentials(credentials);
        let ledger = Arc::new(FileLedger::open_default()?);
        let state_directory = get_agent_directory()?.join("fleet");
        let mut settings = MemberSettings::new(identity, state_directory, ledger);
        settings.policy = args.policy;
        let member = FleetMember::new(settings, Arc::new(host))?;
        Err(member.run_until_error().await)
    })
}

struct Host {
    profile: Mutex<Profile>,
    typing: RetainedTyping,
}

impl MemberHost for Host {
    fn is_available(&self) -> bool {
        self.typing.count_keys() >= 2 * Profile::FEWEST_KEYS
    }

    fn load_samples(&self) -> Result<(Corpus, Corpus)> {
        let users = vec![User {
            name: "user".into(),
            samples: self.typing.list_main_samples(),
        }];
        Ok(Corpus { users }.split_by_time())
    }

    fn get_model_digest(&self) -> Option<String> {
        let profile = self.profile.lock().unwrap_or_else(PoisonError::into_inner);
        profile.model().map(String::from)
    }

    fn install_model(&self, model: &PublishedModel) -> Result<()> {
        let models = open_model_store(Some(model.directory.clone()))?.with_temporary_copies();
        let mut profile = self.profile.lock().unwrap_or_else(PoisonError::into_inner);
        models.remove_temporary_copies(&profile)?;
        let migration = match model.is_rollback {
            true => profile.force_migrate(&self.typing, &models)?,
            false => profile.migrate(&self.typing, &models)?,
        };
        let has_switched = matches!(migration, Migration::Switched { .. });
        let report = MigrationReport {
            version: model.version,
            model: model.digest.clone(),
            result: serde_json::to_value(migration)?,
            profile: has_switched.then(|| profile.clone()),
        };
        Ok(writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&report)?
        )?)
    }
}
