//! Starts agents that can reach only the buses and displays that a test names.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use fed_access::{Models, Profile};
use fed_keystrokes::{KeyBasis, Sample};
use serde_json::Value;
use tempfile::TempDir;

use crate::{create_command, create_events};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Killed when it is dropped.
pub struct Process(pub Child);

impl Process {
    /// Also returns the first line of its output.
    pub fn spawn_and_read_line(command: &mut Command) -> (Self, String) {
        let spawned = command.stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let mut line = String::new();
        let mut output = BufReader::new(child.stdout.as_mut().unwrap());
        output.read_line(&mut line).unwrap();
        (Self(child), line.trim().into())
    }

    pub fn write_lines(&mut self, lines: impl IntoIterator<Item = Value>) {
        let input = self.0.stdin.as_mut().unwrap();
        (lines.into_iter()).for_each(|line| writeln!(input, "{line}").unwrap());
    }

    pub fn type_samples(&mut self, samples: &[Sample]) {
        self.write_lines(create_events(samples, 0.0));
    }

    /// Closes its input, and returns its exit status.
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn wait_until(description: &str, mut is_satisfied: impl FnMut() -> bool) {
    let started_at = Instant::now();
    while !is_satisfied() {
        assert!(started_at.elapsed() < TIMEOUT, "timeout: {description}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// One user's home directory and environment.
pub struct Device {
    pub home: TempDir,
    pub environment: Vec<(&'static str, String)>,
}

impl Device {
    pub fn new() -> Self {
        let home = TempDir::new().unwrap();
        let missing_path = home.path().join("missing").display().to_string();
        let environment = vec![
            (
                "DBUS_SESSION_BUS_ADDRESS",
                format!("unix:path={missing_path}"),
            ),
            (
                "DBUS_SYSTEM_BUS_ADDRESS",
                format!("unix:path={missing_path}"),
            ),
            ("FED_CAPTURE_SOCKET", missing_path),
            ("FED_LOG_FORMAT", "json".into()),
            ("FED_AGENT_LOCK_COMMAND", "echo >> locks".into()),
        ];
        Self { home, environment }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn get_agent_path(&self, name: &str) -> PathBuf {
        self.get_path("share/keystroke-federation/agent").join(name)
    }

    /// Writes `profile.json`.
    pub fn enrol_profile(&self, samples: &[Sample]) {
        let models = Models::new(None, self.get_path("share/keystroke-federation/models"));
        let (mut profile, _) = Profile::enrol(samples, &models).unwrap();
        profile.record_key_basis(KeyBasis::Position, samples);
        profile.replace(&self.get_path("profile.json")).unwrap();
    }

    pub fn create_command(&self, arguments: &str) -> Command {
        let mut command = create_command(&self.home, arguments);
        command.env_remove("DISPLAY").env_remove("NOTIFY_SOCKET");
        command.envs(self.environment.clone());
        command
    }

    pub fn run_command(&self, arguments: &str) -> Output {
        self.create_command(arguments).output().unwrap()
    }

    /// Appends its log to the file that [`Device::list_events`] reads.
    pub fn spawn_command(&self, arguments: &str) -> Process {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.get_path("log"));
        let mut command = self.create_command(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        Process(command.stderr(log.unwrap()).spawn().unwrap())
    }

    pub fn get_status(&self) -> Value {
        let output = self.run_command("agent status --json");
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    pub fn wait_for_phase(&self, phase: &str) {
        wait_until(phase, || self.get_status()["phase"] == phase);
    }

    pub fn list_events(&self, name: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.get_path("log")).unwrap_or_default();
        let entries = log.lines().filter_map(|l| serde_json::from_str(l).ok());
        entries.filter(|e: &Value| e["event"] == name).collect()
    }

    pub fn count_locks(&self) -> usize {
        fs::read(self.get_path("locks")).map_or(0, |lines| lines.len())
    }

    pub fn wait_for_locks(&self, expected_count: usize) {
        wait_until("a lock", || self.count_locks() >= expected_count);
        assert_eq!(self.count_locks(), expected_count);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.get_path("log"));
            eprintln!("{}", log.unwrap_or_default());
        }
    }
}
