//! Data augmentation: cropping, recording conditions that keep the user, and synthetic users.

use std::ops::Range;

use fed_keystrokes::{Millis, Press};
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

/// A USB keyboard's polling interval, and the probability that a sample is quantised to it.
const POLLING_INTERVAL_MS: f64 = 8.0;
const POLLING_PROBABILITY: f64 = 0.25;

/// The ticks of Windows' timer and of a 60 Hz screen, and the probability that one is applied.
const CLOCK_TICKS_MS: [f64; 3] = [15.625, 15.625, 16.667];
const CLOCK_PROBABILITY: f64 = 0.35;

/// Some keyboards send an event no sooner than this after the previous one, and queue the others.
const REPORT_INTERVAL_RANGE_MS: Range<f64> = 15.0..70.0;
const REPORT_INTERVAL_PROBABILITY: f64 = 0.25;

/// Returns a random range of at most `max_len` keystrokes, without the flight time into it.
pub fn crop_randomly(presses: &[Press], max_len: usize, rng: &mut impl Rng) -> Vec<Press> {
    let length = max_len.min(presses.len());
    let start = rng.random_range(0..=presses.len() - length);
    let mut cropped = presses[start..start + length].to_vec();
    if start > 0 {
        cropped[0].flight = None;
    }
    cropped
}

fn sample_log_normal(log_std: f64, rng: &mut impl Rng) -> f64 {
    (log_std * rng.sample::<f64, _>(StandardNormal)).exp()
}

fn map_time(time: &mut Option<Millis>, change: impl FnOnce(f64) -> f64) {
    *time = time.and_then(|ms| Millis::new(change(ms.get().into())));
}

/// Draws the `strength` of [`simulate_session`]: 0 is the same keyboard, and 2 a very different one.
pub fn draw_session_strength(rng: &mut impl Rng) -> f64 {
    const SAME_KEYBOARD_PROBABILITY: f64 = 0.3;
    match rng.random_bool(SAME_KEYBOARD_PROBABILITY) {
        true => rng.random_range(0.0..0.4),
        false => rng.random_range(0.8..2.2),
    }
}

/// The same user on another day, with another keyboard and clock. A switch's travel shifts and
/// scales hold times, and key spacing changes the flight time of each pair of keys.
pub fn simulate_session(presses: &mut [Press], strength: f64, rng: &mut impl Rng) {
    const PAIR_FACTOR_COUNT: usize = 127;
    let hold_scale = sample_log_normal(0.025 + 0.05 * strength, rng);
    let hold_shift = sample_log_normal(5.0 * strength, rng).ln();
    let flight_scale = sample_log_normal(0.07 + 0.02 * strength, rng);
    // Drawn on first use: a short crop has few distinct keys and pairs.
    let (mut by_key, mut by_pair) = ([None; 256], [None; PAIR_FACTOR_COUNT]);
    let ticks = [
        rng.random_bool(POLLING_PROBABILITY)
            .then_some(POLLING_INTERVAL_MS),
        CLOCK_TICKS_MS
            .choose(rng)
            .copied()
            .filter(|_| rng.random_bool(CLOCK_PROBABILITY)),
    ];
    let quantise = |time: f64| {
        ticks
            .iter()
            .flatten()
            .fold(time, |time, tick| (time / tick).floor() * tick)
    };
    // The time of each press and of its release. An unknown release is at infinity.
    let mut times = Vec::with_capacity(presses.len());
    let (mut press_time, mut previous_key) = (0.0, 0);
    for press in presses.iter() {
        let key = usize::from(press.key.0);
        let key_scale = *by_key[key].get_or_insert_with(|| sample_log_normal(0.04 * strength, rng));
        let pair_scale = *by_pair[(previous_key * 37 + key) % PAIR_FACTOR_COUNT]
            .get_or_insert_with(|| sample_log_normal(0.05 * strength, rng));
        press_time += press.flight.map_or_else(
            || rng.random_range(1000.0..2000.0),
            |ms| f64::from(ms.get()) * flight_scale * pair_scale,
        );
        let hold = press.hold.map_or(f64::INFINITY, |ms| {
            (f64::from(ms.get()) * hold_scale * key_scale + hold_shift).max(0.0)
        });
        times.push([press_time, press_time + hold]);
        previous_key = key;
    }
    if rng.random_bool(REPORT_INTERVAL_PROBABILITY) {
        delay_events(
            times.as_flattened_mut(),
            rng.random_range(REPORT_INTERVAL_RANGE_MS),
        );
    }
    let mut previous_press_time = 0.0;
    for (press, times) in presses.iter_mut().zip(times) {
        let [press_time, release_time] = times.map(quantise);
        map_time(&mut press.flight, |_| press_time - previous_press_time);
        map_time(&mut press.hold, |_| release_time - press_time);
        previous_press_time = press_time;
    }
}

/// Delays each of `times` until `min_interval_ms` after the one that precedes it in time.
fn delay_events(times: &mut [f64], min_interval_ms: f64) {
    let mut events = Vec::from_iter(times);
    events.sort_by(|a, b| a.total_cmp(b));
    let mut earliest_time = f64::NEG_INFINITY;
    for time in events {
        *time = time.max(earliest_time);
        earliest_time = *time + min_interval_ms;
    }
}

/// A random transform of a real user's times into those of a synthetic user.
pub struct TimingAugmentation {
    hold: TimeWarp,
    flight: TimeWarp,
}

struct TimeWarp {
    /// The fixed point of the power law, in ms.
    pivot: f64,
    exponent: f64,
    key_scales: [f64; 256],
    previous_key_scales: [f64; 256],
}

impl TimeWarp {
    fn from_rng(
        pivot: f64,
        [overall, key_scales, previous_key_scales]: [f64; 3],
        rng: &mut impl Rng,
    ) -> Self {
        let overall = sample_log_normal(overall, rng);
        Self {
            pivot,
            exponent: sample_log_normal(0.1, rng),
            key_scales: std::array::from_fn(|_| overall * sample_log_normal(key_scales, rng)),
            previous_key_scales: std::array::from_fn(|_| {
                sample_log_normal(previous_key_scales, rng)
            }),
        }
    }

    fn apply(&self, time: &mut Option<Millis>, key: usize, previous: usize) {
        map_time(time, |ms| {
            (ms / self.pivot).powf(self.exponent)
                * self.pivot
                * self.key_scales[key]
                * self.previous_key_scales[previous]
        });
    }
}

impl TimingAugmentation {
    pub fn from_rng(rng: &mut impl Rng) -> Self {
        Self {
            hold: TimeWarp::from_rng(100.0, [0.07, 0.06, 0.03], rng),
            flight: TimeWarp::from_rng(170.0, [0.07, 0.09, 0.09], rng),
        }
    }

    pub fn apply(&self, presses: &mut [Press]) {
        let mut previous = 0;
        for press in presses {
            let key = usize::from(press.key.0);
            self.hold.apply(&mut press.hold, key, previous);
            self.flight.apply(&mut press.flight, key, previous);
            previous = key;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delayed_events_keep_their_order_and_catch_up_in_a_pause() {
        let mut times = [0.0, 90.0, 20.0, 100.0, 500.0, f64::INFINITY];
        delay_events(&mut times, 60.0);
        assert_eq!(times, [0.0, 120.0, 60.0, 180.0, 500.0, f64::INFINITY]);
    }
}
