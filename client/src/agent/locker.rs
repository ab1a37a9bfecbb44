//! Runs the lock command: on a takeover, and when the agent dies.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::logic::Input;

const DEFAULT_COMMAND: &str = if cfg!(windows) {
    "rundll32.exe user32.dll,LockWorkStation"
} else if cfg!(target_os = "macos") {
    "pmset displaysleepnow"
} else {
    "loginctl lock-session"
};
/// A command that ends sooner has only asked for a lock, and has authenticated nobody.
const MIN_LOCKER_DURATION: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Locker {
    /// `None` is the desktop's own, whose lock and unlock the session manager reports.
    pub command: Option<String>,
}

impl Locker {
    /// Blocks until the command and its children have ended, since a locker may fork.
    pub fn run_command(&self, lock_id: u64) -> Input {
        let started_at = Instant::now();
        let run = || {
            let mut command = create_shell_command(self.get_command());
            let mut child = (command.stdin(Stdio::null()).stdout(Stdio::piped())).spawn()?;
            if let Some(mut output) = child.stdout.take() {
                io::copy(&mut output, &mut io::sink())?;
            }
            child.wait()
        };
        let reason = match run() {
            Ok(status) if !status.success() => format!("the lock command failed with {status}"),
            Err(error) => format!("the lock command cannot be run: {error}"),
            Ok(_) if self.command.is_some() && started_at.elapsed() >= MIN_LOCKER_DURATION => {
                return Input::LockerEnded { lock_id };
            }
            Ok(_) => return Input::LockRequestSent { lock_id },
        };
        Input::LockFailed { lock_id, reason }
    }

    fn get_command(&self) -> &str {
        self.command.as_deref().unwrap_or(DEFAULT_COMMAND)
    }
}

/// A shell that runs the lock command when its input ends without a line, as it does however the
/// agent dies. It is not named `fed-client`, and has its own process group.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn spawn(locker: &Locker) -> Result<Self> {
        let script = if cfg!(windows) {
            "set /p line= || (%FED_WATCHDOG_COMMAND%)"
        } else {
            r#"trap '' HUP INT TERM; read -r line || { trap - HUP INT TERM; exec sh -c "$FED_WATCHDOG_COMMAND"; }"#
        };
        let mut command = create_shell_command(script);
        command.env("FED_WATCHDOG_COMMAND", locker.get_command());
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        Ok(Self(command.spawn().context("cannot start the watchdog")?))
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    pub fn disarm_watchdog(mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            writeln!(input, "disarm").ok();
        }
        self.0.wait().ok();
    }
}

/// Ctrl-C in the agent's terminal does not reach it.
#[cfg(unix)]
fn create_shell_command(script: &str) -> Command {
    use std::os::unix::process::CommandExt;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).process_group(0);
    command
}

#[cfg(windows)]
fn create_shell_command(script: &str) -> Command {
    use std::os::windows::process::CommandExt;
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    let mut command = Command::new("cmd.exe");
    command.raw_arg(format!("/S /C \"{script}\""));
    command.creation_flags(CREATE_NO_WINDOW);
    command
}
