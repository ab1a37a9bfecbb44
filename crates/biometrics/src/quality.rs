//! Quality checks: why a sample cannot be scored, whichever user is claimed.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use fed_keystrokes::{Millis, Press, estimate_clock_resolution_ms};

use crate::variety::is_text_key;

/// A shorter hold, or a shorter median flight, is not physically possible.
const MIN_HOLD_MS: u16 = 5;
const MIN_MEDIAN_FLIGHT_MS: u16 = 20;
const MAX_CLOCK_TICK_MS: f64 = 40.0;
/// Just inside the range of the network's hold bins, which saturate at either end.
const MEDIAN_HOLD_RANGE_MS: RangeInclusive<u16> = 35..=400;
/// 96% of runs of 30 real keys have this many distinct letters, and game keys have fewer.
const MIN_DISTINCT_LETTERS: usize = 8;
/// The minimum dispersion of log flight times. 99.9% of runs of 25 real keystrokes exceed it.
const MIN_FLIGHT_DISPERSION: f32 = 0.10;
/// The same for hold times, which vary much less.
const MIN_HOLD_DISPERSION: f32 = 0.02;

/// A failed quality check. A sample that has one is never accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("too short: {keys} usable keys, and at least {needed} are needed")]
    TooShort { keys: usize, needed: usize },
    #[error("nearly all editing keys, such as Backspace and the arrows")]
    Editing,
    #[error("no usable timing: the keys are not identified, as with an input method")]
    InputMethod,
    #[error(
        "no usable timing: the times are missing or instant, as with a paste or with under a key per 1.5 s"
    )]
    Untimed,
    #[error("no usable timing: the clock ticks every {tick_ms} ms, which is too coarse")]
    CoarseClock { tick_ms: u16 },
    #[error("machine-regular timing")]
    Mechanical,
    #[error(
        "no usable timing: the median hold is {median_ms} ms, outside the range of {} to {} ms",
        MEDIAN_HOLD_RANGE_MS.start(),
        MEDIAN_HOLD_RANGE_MS.end()
    )]
    HoldOutOfRange { median_ms: u16 },
    #[error("too few distinct keys, as in a game or when one key is tapped")]
    FewKeys,
    #[error("mostly digits or other keys that are not letters")]
    FewLetters,
}

impl Flaw {
    /// The minimum keystroke count of a free-text sample.
    pub const FEWEST_KEYS: usize = 15;

    /// Returns the first quality check that this free text fails.
    pub fn of(presses: &[Press]) -> Option<Flaw> {
        match Flaw::needing(presses, Flaw::FEWEST_KEYS) {
            // A user can tap one key as regularly as a machine.
            flaw @ (None | Some(Flaw::Mechanical)) => find_key_flaw(presses).or(flaw),
            flaw => flaw,
        }
    }

    /// As [`Flaw::of`], for fixed text: any keys are allowed, and the minimum count is `needed`.
    pub fn needing(presses: &[Press], needed: usize) -> Option<Flaw> {
        let check_length = |keys| (keys < needed).then_some(Flaw::TooShort { keys, needed });
        if presses.len() < needed {
            return check_length(presses.len());
        }
        let typed: Vec<Press> = presses
            .iter()
            .filter(|press| !press.key.is_editing())
            .copied()
            .collect();
        if typed.len() * 4 <= presses.len() {
            return Some(Flaw::Editing);
        }
        let identified_count = typed.iter().filter(|p| p.key.is_identified()).count();
        if identified_count * 2 < typed.len() {
            return Some(Flaw::InputMethod);
        }
        let usable_count = typed.iter().filter(|press| is_usable(press)).count();
        // A short sample may lose a few keys to corrections and lost releases.
        find_timing_flaw(&typed, usable_count)
            .or_else(|| check_length(usable_count).filter(|_| usable_count * 3 < needed * 2))
    }
}

/// Whether a keystroke is identified, has a hold time and is not an editing key.
pub fn is_usable(press: &Press) -> bool {
    let has_hold = press.hold.is_some_and(|ms| ms.get() >= MIN_HOLD_MS);
    has_hold && press.key.is_identified() && !press.key.is_editing()
}

/// The network was trained on prose, and does not separate users on other keys.
fn find_key_flaw(presses: &[Press]) -> Option<Flaw> {
    let keys = presses.iter().map(|press| press.key);
    let text_key_count = keys.clone().filter(|&key| is_text_key(key)).count();
    let letters: Vec<_> = keys.filter(|key| key.is_letter()).collect();
    let distinct_count = BTreeSet::from_iter(&letters).len();
    if letters.len() * 4 < text_key_count {
        Some(Flaw::FewLetters)
    } else if distinct_count < MIN_DISTINCT_LETTERS && distinct_count * 4 <= text_key_count {
        Some(Flaw::FewKeys)
    } else {
        None
    }
}

fn find_timing_flaw(typed: &[Press], usable_count: usize) -> Option<Flaw> {
    let sort_times = |time: fn(&Press) -> Option<Millis>| {
        let mut times: Vec<u16> = typed.iter().filter_map(time).map(Millis::get).collect();
        times.sort_unstable();
        times
    };
    let (holds, flights) = (sort_times(|p| p.hold), sort_times(|p| p.flight));
    let is_mostly_missing = |known_count: usize| known_count * 2 < typed.len();
    if is_mostly_missing(holds.len()) || is_mostly_missing(flights.len()) {
        return Some(Flaw::Untimed);
    }
    let is_instantaneous = flights[flights.len() / 2] < MIN_MEDIAN_FLIGHT_MS;
    if !is_instantaneous && is_dispersion_below(&flights, MIN_FLIGHT_DISPERSION) {
        return Some(Flaw::Mechanical);
    }
    // A coarse tick is detectable from fewer times than a fine one, so each counts three times.
    let repeated = std::iter::repeat_n(typed, 3).flatten();
    let tick = estimate_clock_resolution_ms(repeated).filter(|&tick| tick > MAX_CLOCK_TICK_MS);
    let median_ms = holds[holds.len() / 2];
    match tick {
        _ if is_instantaneous => Some(Flaw::Untimed),
        Some(tick) => Some(Flaw::CoarseClock {
            tick_ms: tick.round() as u16,
        }),
        None if is_mostly_missing(usable_count) => Some(Flaw::Untimed),
        None if !MEDIAN_HOLD_RANGE_MS.contains(&median_ms) => {
            Some(Flaw::HoldOutOfRange { median_ms })
        }
        None => is_dispersion_below(&holds, MIN_HOLD_DISPERSION).then_some(Flaw::Mechanical),
    }
}

/// Whether the mean absolute deviation of the sorted `times` from their median, on a log scale, is
/// below `min_dispersion`. The limit is lower for few times, which are often regular by chance.
fn is_dispersion_below(times: &[u16], min_dispersion: f32) -> bool {
    let log = |ms: u16| (f32::from(ms) + 10.0).ln();
    let median = log(times[times.len() / 2]);
    let total: f32 = times.iter().map(|&ms| (log(ms) - median).abs()).sum();
    let count = times.len() as f32;
    total / count < min_dispersion * (count / 24.0).min(1.0)
}
