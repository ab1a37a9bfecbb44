//! The timing model of one synthetic user. Times are log-normal, with additive effects in log space.

use rand::Rng;
use rand_distr::StandardNormal;

use crate::{Key, Millis, Press, Sample};

/// Letters, Space, Backspace, Shift and all other keys are one class each.
const CLASS_COUNT: usize = 30;
const LEFT_HAND: &[u8] = b"QWERTASDFGZXCVB";

pub(super) struct TimingModel {
    pub typo_rate: f64,
    /// The logarithm of each key's median hold.
    hold: [f64; CLASS_COUNT],
    /// The logarithm of the median flight, from one key to another.
    flight: [[f64; CLASS_COUNT]; CLASS_COUNT],
    hold_noise: f64,
    flight_noise: f64,
    /// The probability of a pause before a word.
    pause_rate: f64,
}

impl TimingModel {
    pub fn sample_parameters(rng: &mut impl Rng) -> Self {
        let median_log_hold = 100_f64.ln() + sample_normal(rng, 0.2);
        let median_log_flight = 160_f64.ln() + sample_normal(rng, 0.22);
        let left_hold = 0.07 + sample_normal(rng, 0.08);
        let same_hand = 0.15 + sample_normal(rng, 0.1);
        let hold = std::array::from_fn(|key| {
            let hand = if is_left(key) == Some(true) {
                left_hold
            } else {
                0.0
            };
            median_log_hold + hand + sample_normal(rng, 0.1)
        });
        let source_effects: [f64; CLASS_COUNT] = std::array::from_fn(|_| sample_normal(rng, 0.1));
        let target_effects: [f64; CLASS_COUNT] = std::array::from_fn(|_| sample_normal(rng, 0.12));
        let flight = std::array::from_fn(|from| {
            std::array::from_fn(|to| {
                let is_same_hand = is_left(from).is_some() && is_left(from) == is_left(to);
                let hand_effect = if is_same_hand { same_hand } else { 0.0 };
                let user_effect =
                    source_effects[from] + target_effects[to] + sample_normal(rng, 0.15);
                median_log_flight + hand_effect + get_population_effect(from, to) + user_effect
            })
        });
        Self {
            typo_rate: (0.025 * sample_normal(rng, 0.4).exp()).min(0.2),
            hold,
            flight,
            hold_noise: 0.18 * sample_normal(rng, 0.2).exp(),
            flight_noise: 0.3 * sample_normal(rng, 0.15).exp(),
            pause_rate: (0.14 * sample_normal(rng, 0.35).exp()).min(0.6),
        }
    }

    /// A hold longer than the next flight is an overlap.
    pub fn generate_sample(&self, keys: &[Key], rng: &mut impl Rng) -> Sample {
        // Per-sample offsets, in log space.
        let (hold_offset, flight_offset) = (sample_normal(rng, 0.04), sample_normal(rng, 0.07));
        let mut flights = vec![f64::NAN];
        flights.extend(keys.windows(2).map(|pair| {
            let log_flight = self.flight[get_class(pair[0])][get_class(pair[1])];
            let flight = (log_flight + flight_offset + sample_normal(rng, self.flight_noise)).exp();
            let is_pause = pair[0] == Key::SPACE && rng.random_bool(self.pause_rate);
            flight
                + if is_pause {
                    600.0 * sample_normal(rng, 0.9).exp()
                } else {
                    0.0
                }
        }));
        let presses = keys.iter().enumerate().map(|(index, &key)| {
            let mut hold =
                (self.hold[get_class(key)] + hold_offset + sample_normal(rng, self.hold_noise))
                    .exp();
            let next_flight = flights.get(index + 1).copied().unwrap_or(f64::INFINITY);
            if key == Key::SHIFT && next_flight.is_finite() {
                hold = next_flight + 0.6 * hold;
            } else if keys.get(index + 1) == Some(&key) {
                // A key must come up before it can go down again.
                hold = hold.min(0.7 * next_flight);
            }
            Press {
                key,
                hold: Millis::new(hold),
                flight: Millis::new(flights[index]),
            }
        });
        Sample {
            presses: presses.collect(),
        }
    }
}

fn sample_normal(rng: &mut impl Rng, deviation: f64) -> f64 {
    deviation * rng.sample::<f64, _>(StandardNormal)
}

const SPACE: usize = 26;
const BACKSPACE: usize = 27;
const SHIFT: usize = 28;
const OTHER: usize = 29;

fn get_class(key: Key) -> usize {
    match key {
        Key::SPACE => SPACE,
        Key::BACKSPACE => BACKSPACE,
        Key::SHIFT => SHIFT,
        _ if key.is_letter() => usize::from(key.0 - b'A'),
        _ => OTHER,
    }
}

/// Whether the left hand types a letter. `None` for other keys.
fn is_left(class: usize) -> Option<bool> {
    (class < SPACE).then(|| LEFT_HAND.contains(&(b'A' + class as u8)))
}

/// The effect of a key pair on the log flight, shared by all users.
fn get_population_effect(from: usize, to: usize) -> f64 {
    match (from, to) {
        (BACKSPACE, BACKSPACE) => 0.05,
        (_, BACKSPACE) => 0.85,
        (_, SHIFT | OTHER) => 0.6,
        (BACKSPACE, _) => 0.4,
        (SPACE | SHIFT | OTHER, _) => 0.2,
        (_, SPACE) => -0.12,
        _ => -0.1,
    }
}
