//! Windows, and other systems, which have only `--source stdin`. Neither has polkit or the Secret
//! Service, so an unlock authenticates, and the key is in a file.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::logic::{Request, SessionState};
use super::source_kind::{CaptureReceiver, SourceKind};

pub async fn open_capture(kind: SourceKind) -> Result<CaptureReceiver> {
    #[cfg(windows)]
    if kind == SourceKind::Windows {
        let register = fed_capture::windows::RawInputSource::register;
        return super::source_kind::spawn_capture(register).await;
    }
    bail!("--source {kind} is not available on this system")
}

pub async fn watch_session(kind: SourceKind) -> Result<watch::Receiver<SessionState>> {
    #[cfg(windows)]
    if kind == SourceKind::Windows {
        use super::logic::Activity;
        let query_state = || {
            let flags = fed_capture::windows::query_session()?;
            anyhow::Ok(SessionState::from_activity(match flags {
                _ if flags.is_locked => Activity::Locked,
                _ if flags.is_active => Activity::Active,
                _ => Activity::Inactive,
            }))
        };
        let (sender, receiver) = watch::channel(query_state()?);
        // Raw Input never sees the lock screen, so this need not be immediate.
        tokio::spawn(async move {
            while let Ok(state) = query_state() {
                if *sender.borrow() != state {
                    sender.send_replace(state);
                }
                tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            }
        });
        return Ok(receiver);
    }
    bail!("--source {kind} is not available on this system")
}

pub struct IndicatorDisplay {
    #[cfg(windows)]
    icon: Option<fed_capture::windows::TrayIcon>,
}

impl IndicatorDisplay {
    pub fn new(_: SourceKind) -> Self {
        Self {
            #[cfg(windows)]
            icon: None,
        }
    }

    #[cfg(windows)]
    pub async fn show_text(&mut self, text: &str, _: &SessionState) -> Result<()> {
        let icon = match self.icon.take() {
            Some(icon) => icon,
            None => fed_capture::windows::TrayIcon::create()?,
        };
        Ok(self.icon.insert(icon).show_text(text)?)
    }

    #[cfg(not(windows))]
    pub async fn show_text(&mut self, _: &str, _: &SessionState) -> Result<()> {
        bail!("this system has no notification service")
    }

    pub async fn hide_text(&mut self) {
        *self = Self::new(SourceKind::Stdin);
    }
}

pub async fn enforce_lock(_: String) -> Result<()> {
    Ok(())
}

pub async fn authenticate_user(_: Request, _: u32) -> Option<bool> {
    None
}

pub async fn start_password_prompt() -> Option<()> {
    None
}

pub async fn load_or_create_secret(_: &Path) -> Result<String> {
    bail!("this system has no Secret Service")
}

pub async fn delete_secret(_: &Path) -> Result<()> {
    Ok(())
}

pub async fn request_keyboard_access() -> Result<()> {
    Ok(())
}

pub async fn revoke_keyboard_access() -> Result<()> {
    Ok(())
}

pub fn is_on_mains_power() -> bool {
    #[cfg(windows)]
    return fed_capture::windows::is_on_mains_power();
    #[cfg(not(windows))]
    {
        let output = std::process::Command::new("pmset")
            .args(["-g", "ps"])
            .output();
        !output.is_ok_and(|o| String::from_utf8_lossy(&o.stdout).contains("Battery Power"))
    }
}

pub fn create_idle_command() -> Result<tokio::process::Command> {
    let executable: PathBuf = std::env::current_exe()?;
    #[cfg(windows)]
    {
        const IDLE_PRIORITY_CLASS: u32 = 0x40;
        let mut command = tokio::process::Command::new(executable);
        command.creation_flags(IDLE_PRIORITY_CLASS);
        Ok(command)
    }
    #[cfg(not(windows))]
    {
        let mut command = tokio::process::Command::new("nice");
        command.args(["-n", "19"]).arg(executable);
        Ok(command)
    }
}

pub fn discard_terminal_input() {
    #[cfg(windows)]
    fed_capture::windows::discard_console_input();
}

pub fn protect_process() {}

pub fn release_memory() {}

pub fn notify_service_manager() {}
