//! The `--source` flag, and what a source delivers.

use std::io;

use anyhow::Result;
use fed_access::KeyboardName;
use fed_capture::{CaptureEvent, CaptureSource};
use fed_keystrokes::KeyBasis;
use tokio::sync::mpsc;

use super::logic::{Input, KeyInput};

pub const QUEUE_LENGTH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum SourceKind {
    /// Linux event devices, through the package's capture service: Wayland, X11 and consoles
    Evdev,
    /// The X server in DISPLAY
    X11,
    /// Raw Input
    Windows,
    /// Events as `watch` reads them, from a recorder of your own
    Stdin,
}

impl SourceKind {
    pub fn detect_default() -> Self {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        match std::env::consts::OS {
            "windows" => Self::Windows,
            // Xwayland sees only the keys of X11 programs.
            "linux" if is_set("DISPLAY") && !is_set("WAYLAND_DISPLAY") => Self::X11,
            "linux" => Self::Evdev,
            _ => Self::Stdin,
        }
    }
}

/// It ends after an error. Dropping it stops the capture.
pub type CaptureReceiver = mpsc::Receiver<io::Result<CaptureEvent>>;

/// Reads a source on its own thread, which also opens it.
pub async fn spawn_capture<S: CaptureSource + 'static>(
    open_source: fn() -> io::Result<S>,
) -> Result<CaptureReceiver> {
    let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
    let (opened_sender, opened) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let mut source = match open_source() {
            Ok(source) => source,
            Err(error) => return opened_sender.send(Err(error)).ok(),
        };
        opened_sender.send(Ok(())).ok()?;
        while !sender.is_closed() {
            match source.read_events() {
                Ok(events) => {
                    let mut events = events.into_iter();
                    events.try_for_each(|event| sender.blocking_send(Ok(event)).ok())?;
                }
                Err(error) => return sender.blocking_send(Err(error)).ok(),
            }
        }
        None
    });
    opened.await??;
    Ok(receiver)
}

pub fn convert_capture_event(event: CaptureEvent) -> Input {
    match event {
        CaptureEvent::Key { keyboard, event } => Input::Key(KeyInput {
            event,
            keyboard: Some(convert_device_name(&keyboard)),
            basis: Some(KeyBasis::Position),
        }),
        CaptureEvent::EventsLost => Input::EventsLost,
    }
}

/// Every device gets a name, since an unnamed keyboard would count as enrolled.
fn convert_device_name(name: &str) -> KeyboardName {
    let characters = name.trim().chars().filter(|c| !c.is_control());
    let name = KeyboardName::try_from(characters.take(64).collect::<String>());
    name.unwrap_or_else(|_| "unnamed".parse().expect("the name is valid"))
}
