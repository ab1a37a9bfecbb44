//! Pairs key events into presses, for files and for live input.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{Key, Millis, Press};

/// The longest interval between two `down` events of one held key.
const MAX_REPEAT_GAP_MS: f64 = 1500.0;
/// The shortest delay before auto-repeat starts.
const MIN_REPEAT_DELAY_MS: f64 = 200.0;
/// The shortest interval between two physical presses of one key.
const MIN_DOUBLE_PRESS_MS: f64 = 60.0;
/// X11 sends a synthetic `up` this shortly before each repeat.
const SYNTHETIC_UP_MS: f64 = 2.0;
/// macOS repeats a key every 83 ms by default, which is faster than a user repeats a shortcut.
const SHORTCUT_REPEAT_GAP_MS: f64 = 100.0;
/// Windows sends a synthetic left Control at most this long before each AltGr.
const SYNTHETIC_CONTROL_MS: f64 = 2.0;
/// More presses than this behind one held key mean that the clock has stopped.
const MAX_PENDING_COUNT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyEvent {
    /// Left and right modifiers may keep their own codes, so that both can be down at once.
    pub key: Key,
    pub direction: Direction,
    pub time_ms: f64,
}

/// Counts of events that gave no press.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PairingAnomalies {
    /// `down` events of a key that was being held, and the synthetic Control that precedes AltGr.
    pub repeat_count: usize,
    /// `up` events of a key that was not down.
    pub unmatched_up_count: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct PendingPress {
    key: Key,
    down: f64,
    up: Option<f64>,
    flight: Option<Millis>,
    /// Set if no `up` is expected: the longest gap between two `down` events that is auto-repeat.
    max_repeat_gap_ms: Option<f64>,
}

/// Pairs events, in constant memory. Presses come out in the order in which the keys went down.
///
/// Auto-repeat is folded into one press. A press whose `up` never comes has an unknown hold.
///
/// ```
/// use fed_keystrokes::{Direction, Key, KeyEvent, Pairer};
///
/// let mut pairer = Pairer::default();
/// for (direction, time_ms) in [(Direction::Down, 10.0), (Direction::Up, 95.0)] {
///     pairer.push(KeyEvent { key: Key::from_event_code("KeyA"), direction, time_ms });
/// }
/// assert_eq!(pairer.pop().unwrap().hold.unwrap().get(), 85);
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pairer {
    pending: VecDeque<PendingPress>,
    /// How many at the front of `pending` can no longer change.
    finalized_count: usize,
    /// The last key to go down, which is the only one that repeats, and its latest `down`.
    latest: Option<(PendingPress, f64)>,
    /// What `latest` was before, in case the last `down` proves not to be a press.
    previous: Option<(PendingPress, f64)>,
    expects_releases: bool,
    /// By key code. Serde supports no array of this length.
    held_keys: Vec<bool>,
    current_time_ms: f64,
    anomalies: PairingAnomalies,
}

impl Default for Pairer {
    fn default() -> Self {
        Self {
            pending: VecDeque::new(),
            finalized_count: 0,
            latest: None,
            previous: None,
            expects_releases: true,
            held_keys: vec![false; 256],
            current_time_ms: 0.0,
            anomalies: PairingAnomalies::default(),
        }
    }
}

impl Pairer {
    /// For a source that records no `up` events, where a doubled letter is not a held key.
    pub fn without_releases() -> Self {
        Self {
            expects_releases: false,
            ..Self::default()
        }
    }

    /// Takes the next event. Call [`Pairer::pop`] after each, until it gives `None`.
    pub fn push(&mut self, event: KeyEvent) {
        match event.direction {
            Direction::Down => self.push_press(event.key, event.time_ms, None),
            Direction::Up => self.handle_release(event.key, event.time_ms),
        }
    }

    /// Takes a `down` event together with its `up`, where the source has already matched them.
    pub fn push_press(&mut self, key: Key, down: f64, up: Option<f64>) {
        self.current_time_ms = down;
        self.held_keys[usize::from(key.0)] = up.is_none();
        if self.is_latest_spurious(key, down) && self.pending.len() > self.finalized_count {
            let spurious = self.pending.pop_back().filter(|press| press.key == key);
            let previous = self.previous.take();
            self.latest =
                previous.map(|(press, last_down)| (press, spurious.map_or(last_down, |s| s.down)));
            self.anomalies.repeat_count += 1;
        }
        if let Some((latest, last_down)) = &mut self.latest
            && latest.is_repeated_by(key, down, up, *last_down)
        {
            self.anomalies.repeat_count += 1;
            // Some loggers give the release to the first row of a held key, some to the last.
            let later_up = latest.up.filter(|&first| first > down + SYNTHETIC_UP_MS);
            latest.up = up.into_iter().chain(later_up).reduce(f64::max);
            *last_down = down;
            if let Some(last) = self.pending.back_mut() {
                last.up = latest.up;
            }
            return;
        }
        let press = PendingPress {
            key,
            down,
            up,
            flight: self
                .latest
                .and_then(|(previous, _)| Millis::new(down - previous.down)),
            max_repeat_gap_ms: self.get_max_repeat_gap(key),
        };
        self.previous = self.latest.replace((press, down));
        self.pending.push_back(press);
    }

    /// macOS sends no `up` for a key that is pressed while Command is down.
    fn get_max_repeat_gap(&self, key: Key) -> Option<f64> {
        let is_meta_held = self.held_keys[91] || self.held_keys[92] || self.held_keys[224];
        match self.expects_releases {
            true => (is_meta_held && !key.is_modifier()).then_some(SHORTCUT_REPEAT_GAP_MS),
            false => Some(MIN_DOUBLE_PRESS_MS),
        }
    }

    /// Whether `key` going down at `time` shows that the latest entry was no press: it was the
    /// synthetic Control of AltGr, or the first auto-repeat of a key that sends no `up`.
    fn is_latest_spurious(&self, key: Key, time: f64) -> bool {
        let Some((latest, _)) = &self.latest else {
            return false;
        };
        let gap = time - latest.down;
        if matches!((latest.key.0, key.0), (17 | 162, 18 | 165)) {
            return (0.0..=SYNTHETIC_CONTROL_MS).contains(&gap);
        }
        let is_first_repeat = |(previous, last_down): &(PendingPress, f64)| {
            previous.key == key
                && previous.up.is_none()
                && previous.down == *last_down
                && (MIN_REPEAT_DELAY_MS..=MAX_REPEAT_GAP_MS)
                    .contains(&(latest.down - previous.down))
        };
        latest.max_repeat_gap_ms.is_some()
            && latest.up.is_none()
            && latest.is_repeated_by(key, time, None, latest.down)
            && self.previous.as_ref().is_some_and(is_first_repeat)
    }

    fn handle_release(&mut self, key: Key, time: f64) {
        self.current_time_ms = time;
        let was_held = std::mem::take(&mut self.held_keys[usize::from(key.0)]);
        let mut same_key = self.pending.iter_mut().filter(|press| press.key == key);
        // Many keys share an unidentified code, and they tend to come up in the order they went down.
        let press = if key.is_identified() {
            same_key.next_back().filter(|press| press.up.is_none())
        } else {
            same_key.find(|press| press.up.is_none())
        };
        match press {
            Some(press) => press.up = Some(time),
            None => self.anomalies.unmatched_up_count += usize::from(!was_held),
        }
        if let Some((latest, _)) = &mut self.latest
            && latest.key == key
        {
            latest.up.get_or_insert(time);
        }
    }

    /// The next finished press. A key that is still down holds back those after it, for at most
    /// [`Millis::MAX`].
    pub fn pop(&mut self) -> Option<Press> {
        let first = *self.pending.front()?;
        let is_expired = Millis::new((self.current_time_ms - first.down).abs()).is_none();
        let is_complete = first.up.is_some_and(|up| {
            let has_zero_hold = self.latest.is_some_and(|(_, last_down)| last_down == up);
            let is_long = up - first.down >= MIN_REPEAT_DELAY_MS;
            let may_repeat =
                (is_long || has_zero_hold) && self.current_time_ms - up <= SYNTHETIC_UP_MS;
            // Where rows carry their own `up`, a Control may yet prove to be AltGr's.
            let may_be_synthetic =
                matches!(first.key.0, 17 | 162) && self.current_time_ms == first.down;
            self.pending.len() > 1 || !(may_repeat || may_be_synthetic)
        });
        if !(is_complete
            || is_expired
            || self.finalized_count > 0
            || self.pending.len() > MAX_PENDING_COUNT)
        {
            return None;
        }
        self.pending.pop_front();
        self.finalized_count = self.finalized_count.saturating_sub(1);
        Some(Press {
            key: Key::from_code(first.key.0),
            hold: first.up.and_then(|up| Millis::new(up - first.down)),
            flight: first.flight,
        })
    }

    /// Ends the stream: [`Pairer::pop`] now gives every press, and the next has an unknown flight.
    pub fn flush(&mut self) {
        self.finalized_count = self.pending.len();
        self.latest = None;
        self.previous = None;
        self.held_keys.fill(false);
    }

    pub fn get_anomalies(&self) -> PairingAnomalies {
        self.anomalies
    }
}

impl PendingPress {
    /// Whether `key` going down at `time` only repeats this press, whose latest `down` was at `last_down`.
    fn is_repeated_by(&self, key: Key, time: f64, next_up: Option<f64>, last_down: f64) -> bool {
        if self.key != key
            || !key.is_identified()
            || !(0.0..=MAX_REPEAT_GAP_MS).contains(&(time - last_down))
        {
            return false;
        }
        let Some(up) = self.up else {
            return (self.max_repeat_gap_ms).is_none_or(|max_gap| time - last_down <= max_gap);
        };
        let is_past_delay = time - self.down >= MIN_REPEAT_DELAY_MS;
        if up == last_down {
            // Loggers that write a row per press give a hold of zero when they saw no release.
            return is_past_delay || key.is_modifier() || time - last_down <= MIN_DOUBLE_PRESS_MS;
        }
        next_up == Some(up) || (is_past_delay && time - up <= SYNTHETIC_UP_MS)
    }
}
