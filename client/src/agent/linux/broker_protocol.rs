//! The capture service's protocol of JSON lines, and its client.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use fed_capture::CaptureEvent;
use fed_keystrokes::{Direction, Key, KeyEvent};
use serde::{Deserialize, Serialize};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::polkit::start_password_prompt;
use crate::agent::control::{read_message, write_message};
use crate::agent::source_kind::{CaptureReceiver, QUEUE_LENGTH};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerRequest {
    /// Authenticates the user once, and stores their permission to capture.
    Authorize,
    Revoke,
    /// After the reply, each line is a [`WireEvent`].
    Capture,
}

pub type BrokerReply = Result<(), String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WireEvent {
    Key {
        keyboard: String,
        code: u8,
        is_down: bool,
        time_ms: f64,
    },
    EventsLost,
}

impl From<CaptureEvent> for WireEvent {
    fn from(event: CaptureEvent) -> Self {
        match event {
            CaptureEvent::Key { keyboard, event } => Self::Key {
                keyboard: keyboard.to_string(),
                code: event.key.0,
                is_down: event.direction == Direction::Down,
                time_ms: event.time_ms,
            },
            CaptureEvent::EventsLost => Self::EventsLost,
        }
    }
}

impl From<WireEvent> for CaptureEvent {
    fn from(event: WireEvent) -> Self {
        let WireEvent::Key {
            keyboard,
            code,
            is_down,
            time_ms,
        } = event
        else {
            return Self::EventsLost;
        };
        let direction = if is_down {
            Direction::Down
        } else {
            Direction::Up
        };
        Self::Key {
            keyboard: keyboard.into(),
            event: KeyEvent {
                key: Key(code),
                direction,
                time_ms,
            },
        }
    }
}

pub async fn open_capture() -> Result<CaptureReceiver> {
    let mut stream = send_request(BrokerRequest::Capture).await?.with_context(|| {
        format!(
            "the capture service is not listening at {}; install the keystroke-agent package, or \
             use --source x11",
            get_socket_path().display()
        )
    })?;
    let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
    tokio::spawn(async move {
        loop {
            let event = tokio::select! {
                event = read_message::<WireEvent>(&mut stream) => event,
                () = sender.closed() => return,
            };
            let has_failed = event.is_err();
            let event = event.map(CaptureEvent::from).map_err(io::Error::other);
            if sender.send(event).await.is_err() || has_failed {
                return;
            }
        }
    });
    Ok(receiver)
}

/// Does nothing if the capture service is not installed.
pub async fn request_keyboard_access() -> Result<()> {
    let _password_prompt = start_password_prompt().await;
    send_request(BrokerRequest::Authorize).await.map(drop)
}

pub async fn revoke_keyboard_access() -> Result<()> {
    send_request(BrokerRequest::Revoke).await.map(drop)
}

fn get_socket_path() -> PathBuf {
    let path = std::env::var_os("FED_CAPTURE_SOCKET");
    path.map_or("/run/keystroke-capture.sock".into(), PathBuf::from)
}

/// `None` if nothing listens on the socket.
async fn send_request(request: BrokerRequest) -> Result<Option<BufReader<UnixStream>>> {
    let mut stream = match UnixStream::connect(get_socket_path()).await {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        stream => BufReader::new(stream.context("cannot connect to the capture service")?),
    };
    write_message(&mut stream, &request).await?;
    let reply: Result<BrokerReply> = read_message(&mut stream).await;
    let reply = reply.context("the capture service did not reply")?;
    reply.map_err(|reason| anyhow!("the capture service refused: {reason}"))?;
    Ok(Some(stream))
}
