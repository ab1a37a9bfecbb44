//! Which typing is kept for training and migration, how much of it, and for how long.

use std::time::Duration;

use fed_biometrics::{Flaw, split_windows};
use fed_keystrokes::{Key, Millis, Press, Sample};
use fed_storage::{Envelope, FormatError};
use serde::{Deserialize, Serialize};

use crate::KeyboardName;
use crate::free_text::split_at_credentials;

const ENVELOPE: Envelope = Envelope::new(1);
/// A line with fewer words may be a password, a user name or a command.
const MIN_WORD_COUNT: usize = 4;

/// The caps on one user's [`RetainedTyping`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionLimits {
    pub max_key_count: usize,
    pub max_age: Duration,
}

impl Default for RetentionLimits {
    fn default() -> Self {
        Self {
            max_key_count: 20_000,
            max_age: Duration::from_hours(60 * 24),
        }
    }
}

/// One user's recent prose, with its times. It contains typed text, so encrypt
/// [`RetainedTyping::to_bytes`] before storing it. Timestamps are seconds since the Unix epoch.
///
/// A line ends at Enter, at Tab and at a pause. It is kept only if it has four words or more, and
/// then without its last word and without any word that contains a digit.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RetainedTyping {
    /// Oldest first.
    entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    timestamp: u64,
    keyboard: Option<KeyboardName>,
    #[serde(with = "press_rows")]
    presses: Vec<Press>,
}

impl RetainedTyping {
    /// Adds the lines of `sample` that may be kept, and returns their key count. The caller must
    /// have authenticated the typist. Applies `limits` too.
    pub fn add_sample(
        &mut self,
        sample: &Sample,
        keyboard: Option<&KeyboardName>,
        timestamp: u64,
        limits: RetentionLimits,
    ) -> usize {
        let presses = Self::filter_lines(sample).presses;
        let key_count = presses.len();
        if key_count > 0 {
            self.entries.push(Entry {
                timestamp,
                keyboard: keyboard.cloned(),
                presses,
            });
        }
        self.apply_limits(timestamp, limits);
        key_count
    }

    /// The presses of `sample` that may be kept. The first flight after an omission is unknown.
    pub fn filter_lines(sample: &Sample) -> Sample {
        let is_same_line = |previous: &Press, next: &Press| {
            ![Key::ENTER, Key::TAB].contains(&previous.key) && next.flight.is_some()
        };
        let mut presses = Vec::new();
        for line in sample.presses.chunk_by(is_same_line) {
            let words = line.split(|press| press.key == Key::SPACE);
            let words = words.filter(|word| word.iter().any(|press| press.key.is_letter()));
            if words.count() < MIN_WORD_COUNT {
                continue;
            }
            // A password that follows prose without a pause is the line's last word.
            let last_space = line.iter().rposition(|press| press.key == Key::SPACE);
            for run in split_at_credentials(&line[..last_space.map_or(0, |index| index + 1)]) {
                let start = presses.len();
                presses.extend(run);
                presses[start] = Press {
                    flight: None,
                    ..run[0]
                };
            }
        }
        Sample { presses }
    }

    /// Removes expired typing, then the oldest of the keyboard that has the most, so that a rarely
    /// used keyboard keeps its share. Returns whether anything was removed.
    pub fn apply_limits(&mut self, timestamp: u64, limits: RetentionLimits) -> bool {
        let initial_key_count = self.count_keys();
        // An entry from the far future would otherwise never expire.
        (self.entries).retain(|e| e.timestamp.abs_diff(timestamp) <= limits.max_age.as_secs());
        while let excess @ 1.. = self.count_keys().saturating_sub(limits.max_key_count) {
            let keyboard = self.find_main_keyboard();
            let Some(index) = self.entries.iter().position(|e| e.keyboard == keyboard) else {
                break;
            };
            if self.entries[index].presses.len() > excess {
                self.entries[index].presses.drain(..excess);
            } else {
                self.entries.remove(index);
            }
        }
        self.count_keys() < initial_key_count
    }

    /// Removes the typing of `keyboard`.
    pub fn remove_keyboard(&mut self, keyboard: Option<&KeyboardName>) {
        self.entries.retain(|e| e.keyboard.as_ref() != keyboard);
    }

    pub fn count_keys(&self) -> usize {
        self.entries.iter().map(|entry| entry.presses.len()).sum()
    }

    pub fn count_keyboard_keys(&self, keyboard: Option<&KeyboardName>) -> usize {
        self.iter_keyboard_runs(keyboard).map(<[Press]>::len).sum()
    }

    /// In order of first use. `None` is the unnamed keyboard.
    pub fn list_keyboards(&self) -> Vec<Option<KeyboardName>> {
        let mut keyboards = Vec::new();
        for entry in &self.entries {
            if !keyboards.contains(&entry.keyboard) {
                keyboards.push(entry.keyboard.clone());
            }
        }
        keyboards
    }

    /// The typing of `keyboard`, oldest first, in scorable samples of about 130 keys.
    pub fn list_keyboard_samples(&self, keyboard: Option<&KeyboardName>) -> Vec<Sample> {
        let presses = Vec::from_iter(self.iter_keyboard_runs(keyboard).flatten().copied());
        let samples = split_windows(&presses);
        samples.filter(|s| Flaw::of(&s.presses).is_none()).collect()
    }

    /// The samples of the keyboard that has the most typing, for training and validation. Those of
    /// several keyboards would not be one distribution.
    pub fn list_main_samples(&self) -> Vec<Sample> {
        self.list_keyboard_samples(self.find_main_keyboard().as_ref())
    }

    /// Versioned, and not encrypted.
    pub fn to_bytes(&self) -> Vec<u8> {
        (ENVELOPE.encode(self)).expect("integers and strings always serialise to JSON")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        ENVELOPE.decode(bytes)
    }

    fn iter_keyboard_runs(
        &self,
        keyboard: Option<&KeyboardName>,
    ) -> impl Iterator<Item = &[Press]> {
        let entries = self.entries.iter();
        let entries = entries.filter(move |entry| entry.keyboard.as_ref() == keyboard);
        entries.map(|entry| &entry.presses[..])
    }

    fn find_main_keyboard(&self) -> Option<KeyboardName> {
        let keyboards = self.list_keyboards().into_iter();
        keyboards.max_by_key(|keyboard| self.count_keyboard_keys(keyboard.as_ref()))?
    }
}

/// A press is `[code, hold, flight]`, where -1 is an unknown time.
mod press_rows {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(presses: &[Press], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(presses.iter().map(|press| press.to_row()))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<Press>, D::Error> {
        let rows = Vec::<(u8, i32, i32)>::deserialize(deserializer)?;
        let presses = rows.into_iter().map(|(code, hold, flight)| Press {
            key: Key(code),
            hold: Millis::new(hold.into()),
            flight: Millis::new(flight.into()),
        });
        Ok(presses.collect())
    }
}
