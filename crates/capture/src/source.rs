//! The interface of every source.

use std::io;
use std::sync::Arc;

use fed_keystrokes::KeyEvent;

#[derive(Clone, PartialEq)]
pub enum CaptureEvent {
    Key {
        /// The name that the device reports. It is untrusted text.
        keyboard: Arc<str>,
        event: KeyEvent,
    },
    /// Events were dropped or a keyboard was removed, so a key that is down may send no release.
    EventsLost,
}

/// All keyboards of a seat, including those that are plugged in later.
pub trait CaptureSource {
    /// Blocks until there may be events. The result can be empty.
    fn read_events(&mut self) -> io::Result<Vec<CaptureEvent>>;
}
