//! The typing of an authenticated user on one keyboard, until they may have left.

use std::time::Duration;

use fed_access::KeyboardName;
use fed_keystrokes::{Key, KeyEvent, Pairer, Press, Sample};

/// After this long without a key, the authenticated user may have left.
pub const INACTIVITY_TIMEOUT: Duration = Duration::from_mins(5);
/// A sample ends at the first space after the minimum, so that no word is split.
const SAMPLE_LENGTHS: std::ops::Range<usize> = 100..150;
/// At least this many of the latest presses are held back, and a lock drops them.
const HOLDBACK_LENGTH: usize = 50;

pub struct EnrolmentSession {
    pub keyboard: Option<KeyboardName>,
    /// Whether the other keyboards' templates may lock the screen meanwhile.
    pub is_watched: bool,
    pairer: Pairer,
    presses: Vec<Press>,
    last_event_time: Duration,
    last_event_ms: f64,
}

impl EnrolmentSession {
    pub fn new(keyboard: Option<KeyboardName>, is_watched: bool, now: Duration, ms: f64) -> Self {
        Self {
            keyboard,
            is_watched,
            pairer: Pairer::default(),
            presses: Vec::new(),
            last_event_time: now,
            last_event_ms: ms,
        }
    }

    /// By the system's clock, or by the events' if `event_ms` is given.
    pub fn has_expired(&self, now: Duration, event_ms: Option<f64>) -> bool {
        let gap_ms = event_ms.map_or(0.0, |ms| (ms - self.last_event_ms).abs());
        now.abs_diff(self.last_event_time) > INACTIVITY_TIMEOUT
            || gap_ms > INACTIVITY_TIMEOUT.as_secs_f64() * 1e3
    }

    /// Returns a sample once enough later presses have followed it.
    pub fn push_event(&mut self, event: KeyEvent, now: Duration) -> Option<Sample> {
        (self.last_event_time, self.last_event_ms) = (now, event.time_ms);
        self.pairer.push(event);
        self.presses
            .extend(std::iter::from_fn(|| self.pairer.pop()));
        let available_count = self.presses.len().saturating_sub(HOLDBACK_LENGTH);
        let length = (SAMPLE_LENGTHS.start..=available_count).find(|&length| {
            length == SAMPLE_LENGTHS.end || self.presses[length - 1].key == Key::SPACE
        })?;
        Some(Sample {
            presses: self.presses.drain(..length).collect(),
        })
    }

    pub fn flush_events(&mut self) {
        self.pairer.flush();
    }
}
