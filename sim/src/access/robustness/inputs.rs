//! Generates unusual input, from real typing or at random.

use std::ops::Range;

use fed_keystrokes::{Key, Millis, Press};
use rand::Rng;

pub const UNUSUAL_LENGTH: usize = 300;
pub const TAB_KEY: &[u8] = b"\t";
pub const GAME_KEYS: &[u8] = b"WWWASD E";
pub const DIGIT_KEYS: &[u8] = b"0123456789";
pub const ARROW_KEYS: &[u8] = &[37, 39];

/// [`UNUSUAL_LENGTH`] random presses of `codes`, with uniform times.
pub fn press_keys(
    codes: &[u8],
    hold_ms: Range<u16>,
    flight_ms: Range<u16>,
    rng: &mut impl Rng,
) -> Vec<Press> {
    let draw_press = |_| Press {
        key: Key(codes[rng.random_range(0..codes.len())]),
        hold: Millis::new(rng.random_range(hold_ms.clone()).into()),
        flight: Millis::new(rng.random_range(flight_ms.clone()).into()),
    };
    (0..UNUSUAL_LENGTH).map(draw_press).collect()
}

/// Follows each press with `count` presses of `codes`.
pub fn pad_keys(presses: &[Press], codes: &[u8], count: usize, rng: &mut impl Rng) -> Vec<Press> {
    let pad = |&press| {
        let mut padded = press_keys(codes, 60..110, 100..250, rng);
        padded.truncate(count);
        padded.insert(0, press);
        padded
    };
    presses.iter().flat_map(pad).collect()
}

/// Maps each known time, in ms.
pub fn map_times(
    presses: &[Press],
    mut map_hold: impl FnMut(f64) -> f64,
    mut map_flight: impl FnMut(f64) -> f64,
) -> Vec<Press> {
    let map_times_press = |press: &Press| Press {
        key: press.key,
        hold: press
            .hold
            .and_then(|ms| Millis::new(map_hold(ms.get().into()))),
        flight: press
            .flight
            .and_then(|ms| Millis::new(map_flight(ms.get().into()))),
    };
    presses.iter().map(map_times_press).collect()
}

/// Moves each time by up to `jitter_ms` either way.
pub fn add_jitter(presses: &[Press], jitter_ms: f64, rng: &mut impl Rng) -> Vec<Press> {
    let mut perturb = |ms: f64| (ms + rng.random_range(-jitter_ms..=jitter_ms)).max(0.0);
    let presses = map_times(presses, &mut perturb, |ms| ms);
    map_times(&presses, |ms| ms, perturb)
}

pub fn quantise_clock(presses: &[Press], tick_ms: f64) -> Vec<Press> {
    let round = |ms: f64| (ms / tick_ms).round() * tick_ms;
    map_times(presses, round, round)
}
