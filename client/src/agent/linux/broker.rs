//! The capture service. It alone opens the keyboards, so no user needs the `input` group, and it
//! enforces what a user's own processes could switch off: a user gets keys only after they have
//! authenticated their consent, on one connection, and while their session is active and unlocked.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use fed_capture::EvdevSource;
use tokio::io::{AsyncWrite, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use super::broker_protocol::{BrokerReply, BrokerRequest, WireEvent};
use super::logind::{self, SessionSelector};
use super::polkit::check_authorization;
use crate::agent::control::{REQUEST_READ_TIMEOUT, read_message, wait_for_close, write_message};
use crate::agent::logic::{Activity, SessionState};
use crate::agent::source_kind::spawn_capture;

struct Broker {
    /// Has an empty file for each user who has consented, named by their ID.
    state_directory: PathBuf,
    capturing_user_ids: Mutex<BTreeSet<u32>>,
}

/// `fed-client agent broker`. systemd passes the listening socket as standard input.
pub async fn run_broker() -> Result<()> {
    let state_directory = std::env::var_os("STATE_DIRECTORY");
    let broker = Arc::new(Broker {
        state_directory: state_directory
            .context("only systemd runs this command")?
            .into(),
        capturing_user_ids: Mutex::default(),
    });
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    let listener = std::os::unix::net::UnixListener::from(socket);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    loop {
        // Running out of descriptors must not end the captures in progress.
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(REQUEST_READ_TIMEOUT).await;
            continue;
        };
        let broker = broker.clone();
        tokio::spawn(async move {
            if let Err(error) = broker.serve_connection(stream).await {
                tracing::warn!(event = "connection_failed", "{error:#}");
            }
        });
    }
}

impl Broker {
    async fn serve_connection(&self, stream: UnixStream) -> Result<()> {
        let peer = stream.peer_cred()?;
        let (user_id, process_id) = (peer.uid(), peer.pid().unwrap_or(0).cast_unsigned());
        let mut stream = BufReader::new(stream);
        let request = tokio::time::timeout(REQUEST_READ_TIMEOUT, read_message(&mut stream));
        let result = self
            .admit_request(request.await??, user_id, process_id)
            .await;
        let reply: BrokerReply = result.as_ref().map(drop).map_err(|e| format!("{e:#}"));
        write_message(&mut stream, &reply).await?;
        let Some((_slot, session)) = result.with_context(|| format!("user {user_id}"))? else {
            return Ok(());
        };
        tracing::info!(
            event = "capture_started",
            user_id,
            process_id,
            "user {user_id} captures keys"
        );
        let (mut reader, mut writer) = tokio::io::split(stream);
        let result = tokio::select! {
            result = forward_while_active(session, &mut writer) => result,
            () = wait_for_close(&mut reader) => Ok(()),
        };
        tracing::info!(
            event = "capture_ended",
            user_id,
            process_id,
            "user {user_id} has disconnected"
        );
        result
    }

    /// `Some` for a capture.
    async fn admit_request(
        &self,
        request: BrokerRequest,
        user_id: u32,
        process_id: u32,
    ) -> Result<Option<(CaptureSlot<'_>, watch::Receiver<SessionState>)>> {
        let permit = self.state_directory.join(user_id.to_string());
        match (request, permit.exists()) {
            (BrokerRequest::Authorize, false) => {
                match check_authorization("capture", process_id, user_id).await {
                    Some(true) => fs::write(&permit, "")?,
                    Some(false) => bail!("you were not authenticated"),
                    None => bail!("polkit cannot ask for your password; use a terminal"),
                }
                tracing::info!(
                    event = "capture_authorized",
                    user_id,
                    "user {user_id} has consented"
                );
            }
            (BrokerRequest::Revoke, true) => {
                fs::remove_file(&permit)?;
                tracing::info!(
                    event = "capture_revoked",
                    user_id,
                    "user {user_id} has withdrawn"
                );
            }
            (BrokerRequest::Authorize, true) | (BrokerRequest::Revoke, false) => {}
            (BrokerRequest::Capture, false) => bail!("run `fed-client agent consent` first"),
            (BrokerRequest::Capture, true) => {
                let slot = CaptureSlot::acquire(&self.capturing_user_ids, user_id)?;
                let session = logind::watch_session(SessionSelector::Foreground, user_id).await?;
                return Ok(Some((slot, session)));
            }
        }
        Ok(None)
    }
}

/// A user's only capture: while the agent holds it, no other process of theirs gets a key.
struct CaptureSlot<'a>(&'a Mutex<BTreeSet<u32>>, u32);

impl<'a> CaptureSlot<'a> {
    fn acquire(user_ids: &'a Mutex<BTreeSet<u32>>, user_id: u32) -> Result<Self> {
        ensure!(
            (user_ids.lock().unwrap_or_else(PoisonError::into_inner)).insert(user_id),
            "another of your processes is capturing; if it is the agent, pause it first"
        );
        Ok(Self(user_ids, user_id))
    }
}

impl Drop for CaptureSlot<'_> {
    fn drop(&mut self) {
        (self.0.lock().unwrap_or_else(PoisonError::into_inner)).remove(&self.1);
    }
}

/// The devices are closed at each change, so no key of a lock screen waits in a buffer.
async fn forward_while_active(
    mut session: watch::Receiver<SessionState>,
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    loop {
        let is_active = session.borrow_and_update().activity == Activity::Active;
        // A line is far smaller than the socket's buffer, so a cancelled write writes nothing.
        tokio::select! {
            biased;
            changed = session.changed() => changed.context("the connection to logind was lost")?,
            result = forward_events(writer), if is_active => return result,
        }
    }
}

async fn forward_events(writer: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    write_message(writer, &WireEvent::EventsLost).await?;
    let mut capture = spawn_capture(|| Ok(EvdevSource::default())).await?;
    while let Some(event) = capture.recv().await {
        let event = event.context("cannot read the keyboards")?;
        write_message(writer, &WireEvent::from(event)).await?;
    }
    Ok(())
}
