//! A child process of one of the three programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

/// Only ends a test that would hang. No assertion depends on speed.
const TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it kills the process.
pub struct Program {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Program {
    /// Runs `setup` in a shell, and then `command`, split at spaces, with JSON logs.
    pub(super) fn start(directory: &Path, hub_port: u16, setup: &str, command: &str) -> Self {
        let mut arguments = command.split_whitespace();
        let program = find_program_directory().join(arguments.next().unwrap());
        assert!(program.exists(), "no {program:?}; run `cargo build` first");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!(r#"{setup}; exec "$0" "$@""#)])
            .arg(program)
            .args(arguments)
            .env("FED_LOG_FORMAT", "json");
        Self::spawn(shell, directory, hub_port)
    }

    /// Runs `command_line` in bash, with the default log format.
    pub(super) fn start_in_shell(directory: &Path, hub_port: u16, command_line: &str) -> Self {
        let mut shell = Command::new("bash");
        let script = format!(r#"PATH=$0:$PATH; exec {command_line}"#);
        shell.args(["-c", &script]).arg(find_program_directory());
        shell.env_remove("FED_LOG_FORMAT");
        Self::spawn(shell, directory, hub_port)
    }

    fn spawn(mut shell: Command, directory: &Path, hub_port: u16) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = shell
            .current_dir(directory)
            .env("HOME", directory)
            .env("XDG_DATA_HOME", directory.join("data"))
            .env("HF_HOME", directory.join("cache"))
            .env("HF_ENDPOINT", format!("http://127.0.0.1:{hub_port}"))
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn get_process_id(&self) -> u32 {
        self.child.id()
    }

    pub fn read_stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn read_stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    /// Standard error, followed by standard output.
    pub fn read_output(&self) -> String {
        self.read_stderr() + &self.read_stdout()
    }

    /// The JSON log entries so far.
    pub fn read_log(&self) -> Vec<Value> {
        parse_log(&self.read_stderr())
    }

    /// Returns the first log entry that satisfies `predicate`.
    #[track_caller]
    pub fn wait_for_entry(&self, predicate: impl Fn(&Value) -> bool) -> Value {
        let find_entry = || self.read_log().into_iter().find(&predicate);
        assert!(
            wait_until(|| find_entry().is_some()),
            "no such entry in:\n{}",
            self.read_output()
        );
        find_entry().unwrap()
    }

    /// Returns the first log entry whose `event` field is `name`.
    #[track_caller]
    pub fn wait_for_event(&self, name: &str) -> Value {
        self.wait_for_entry(|entry| entry["event"] == name)
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        let is_found = wait_until(|| self.read_output().contains(text));
        assert!(is_found, "no {text:?} in:\n{}", self.read_output());
    }

    pub fn send_signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id());
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.unwrap().success());
    }

    /// Waits for the process to exit with `expected_status`.
    #[track_caller]
    pub fn wait_for_exit(&mut self, expected_status: i32) {
        let has_exited = wait_until(|| self.child.try_wait().unwrap().is_some());
        let output = self.read_output();
        assert!(has_exited, "timeout:\n{output}");
        let status = self.child.wait().unwrap();
        assert_eq!(status.code(), Some(expected_status), "{output}");
        assert!(!output.contains("panicked"), "{output}");
    }

    /// Returns the whole output.
    #[track_caller]
    pub fn expect_status(mut self, expected_status: i32) -> String {
        self.wait_for_exit(expected_status);
        self.read_output()
    }

    #[track_caller]
    pub fn expect_success(self) -> String {
        self.expect_status(0)
    }

    /// Expects status 2, and output that contains each of `fragments`.
    #[track_caller]
    pub fn expect_error(self, fragments: &[&str]) {
        let output = self.expect_status(2);
        for fragment in fragments {
            assert!(output.contains(fragment), "no {fragment:?} in:\n{output}");
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// The JSON log entries in a program's output.
pub fn parse_log(output: &str) -> Vec<Value> {
    let entries = output.lines().flat_map(serde_json::from_str::<Value>);
    entries.filter(|entry| entry["level"].is_string()).collect()
}

/// The log entries in a program's output whose `event` field is `name`.
pub fn find_events(output: &str, name: &str) -> Vec<Value> {
    let mut entries = parse_log(output);
    entries.retain(|entry| entry["event"] == name);
    entries
}

fn find_program_directory() -> PathBuf {
    let test_binary = std::env::current_exe().unwrap();
    test_binary.ancestors().nth(2).unwrap().into()
}

/// Returns false on timeout.
#[must_use]
pub fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}
