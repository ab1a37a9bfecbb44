//! One stream of keys and session changes, from the desktop or from standard input.

use std::future::pending;

use anyhow::{Context, Result, anyhow};
use fed_access::{Event, KeyboardName};
use serde::Deserialize;
use tokio::sync::{mpsc, watch};

use super::logic::{Activity, Input, KeyInput, SessionState};
use super::platform;
use super::source_kind::{CaptureReceiver, QUEUE_LENGTH, SourceKind, convert_capture_event};
use crate::access::{LineCounter, decode_line, spawn_line_reader};

pub enum SourceMessage {
    Input(Input),
    /// The capture has stopped, and [`Source::start_capture`] may restart it.
    CaptureFailed(anyhow::Error),
    StatusRequest,
    End,
}

pub enum Source {
    Stdin {
        lines: mpsc::Receiver<std::io::Result<Vec<u8>>>,
        counter: LineCounter,
    },
    Desktop {
        kind: SourceKind,
        capture: Option<CaptureReceiver>,
        session: watch::Receiver<SessionState>,
    },
}

impl Source {
    pub async fn open(kind: SourceKind) -> Result<Self> {
        if kind == SourceKind::Stdin {
            let (sender, lines) = mpsc::channel(QUEUE_LENGTH);
            spawn_line_reader(move |line| sender.blocking_send(line).is_ok());
            let counter = LineCounter::default();
            return Ok(Self::Stdin { lines, counter });
        }
        let session = platform::watch_session(kind).await?;
        let capture = None;
        Ok(Self::Desktop {
            kind,
            capture,
            session,
        })
    }

    pub fn get_session(&self) -> SessionState {
        match self {
            Self::Stdin { .. } => SessionState::default(),
            Self::Desktop { session, .. } => session.borrow().clone(),
        }
    }

    pub fn is_capturing(&self) -> bool {
        !matches!(self, Self::Desktop { capture: None, .. })
    }

    pub async fn start_capture(&mut self) -> Result<()> {
        if let Self::Desktop { kind, capture, .. } = self
            && capture.is_none()
        {
            let opened = platform::open_capture(*kind).await;
            *capture = Some(opened.with_context(|| format!("cannot capture from {kind}"))?);
        }
        Ok(())
    }

    pub fn stop_capture(&mut self) {
        if let Self::Desktop { capture, .. } = self {
            *capture = None;
        }
    }

    /// Cancel-safe.
    pub async fn receive_message(&mut self) -> Result<SourceMessage> {
        let (capture, session) = match self {
            Self::Stdin { lines, counter } => return receive_line(lines, counter).await,
            Self::Desktop {
                capture, session, ..
            } => (capture, session),
        };
        let receive_event = async {
            match capture.as_mut() {
                Some(capture) => capture.recv().await,
                None => pending().await,
            }
        };
        // A lock takes effect before the keys that are queued behind it.
        let event = tokio::select! {
            biased;
            changed = session.changed() => {
                changed.context("the connection to the session manager was lost")?;
                let state = session.borrow_and_update().clone();
                return Ok(SourceMessage::Input(Input::Session(state)));
            }
            event = receive_event => event,
        };
        let error = match event {
            Some(Ok(event)) => return Ok(SourceMessage::Input(convert_capture_event(event))),
            Some(Err(error)) => error.into(),
            None => anyhow!("the source was closed"),
        };
        *capture = None;
        Ok(SourceMessage::CaptureFailed(error))
    }
}

/// The fields that the agent reads in addition to those of `watch`.
#[derive(Deserialize)]
struct LineHeader {
    #[serde(rename = "type")]
    kind: String,
    keyboard: Option<KeyboardName>,
}

async fn receive_line(
    lines: &mut mpsc::Receiver<std::io::Result<Vec<u8>>>,
    counter: &mut LineCounter,
) -> Result<SourceMessage> {
    while let Some(line) = lines.recv().await {
        let line = line.context("cannot read standard input")?;
        counter.line_number += 1;
        let text = decode_line(&line);
        if let Some(message) = parse_line(&text) {
            counter.record_event();
            return Ok(message);
        } else if !text.is_empty() {
            counter.record_invalid_line()?;
            return Ok(SourceMessage::Input(Input::InvalidEvent));
        }
    }
    counter.check_totals()?;
    Ok(SourceMessage::End)
}

/// Errors are dropped, since their messages would quote a key.
fn parse_line(text: &str) -> Option<SourceMessage> {
    let LineHeader { kind, keyboard } = serde_json::from_str(text).ok()?;
    Some(SourceMessage::Input(match kind.as_str() {
        "status" => return Some(SourceMessage::StatusRequest),
        "lock" => Input::Session(SessionState::from_activity(Activity::Locked)),
        "unlock" | "reset" => Input::Unlock,
        _ => {
            let event: Event = serde_json::from_str(text).ok()?;
            let basis = event.get_key_basis();
            Input::Key(KeyInput {
                event: event.into_key_event()?,
                keyboard,
                basis,
            })
        }
    }))
}
