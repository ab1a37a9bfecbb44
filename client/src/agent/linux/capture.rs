//! Opens a source, and finds the session that it belongs to.

use anyhow::{Context, Result, bail};
use fed_capture::x11::X11Source;
use tokio::sync::watch;

use super::logind::{self, SessionSelector};
use super::{broker_protocol, process};
use crate::agent::logic::SessionState;
use crate::agent::source_kind::{CaptureReceiver, SourceKind, spawn_capture};

pub async fn open_capture(kind: SourceKind) -> Result<CaptureReceiver> {
    match kind {
        SourceKind::X11 => spawn_capture(X11Source::connect).await,
        SourceKind::Evdev => broker_protocol::open_capture().await,
        _ => bail!("--source {kind} is not available on Linux"),
    }
}

pub async fn watch_session(kind: SourceKind) -> Result<watch::Receiver<SessionState>> {
    let user_id = process::get_user_id();
    if kind == SourceKind::Evdev {
        let session = logind::watch_session(SessionSelector::Foreground, user_id).await;
        return session.context("--source evdev needs logind, to know whose desktop is active");
    }
    // An X server delivers only its own keys, and none while a locker has grabbed the keyboard.
    let session = logind::watch_session(SessionSelector::Own, user_id).await;
    Ok(session.unwrap_or_else(|error| {
        tracing::debug!("logind does not know this session: {error:#}");
        let (sender, receiver) = watch::channel(SessionState::default());
        tokio::spawn(async move { sender.closed().await });
        receiver
    }))
}
