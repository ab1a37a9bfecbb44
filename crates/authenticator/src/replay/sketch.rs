//! Locality-sensitive sketches of runs of times.
//!
//! Each time is scaled by its run's interquartile mean and stored modulo a period, in two bits. The period is
//! longer than a replay's jitter and shorter than a user's own variation. A replay therefore
//! repeats the bits, while the same text typed again does not: they leak little about the keys.

use std::collections::VecDeque;

use fed_keystrokes::{Millis, Press};
use serde::{Deserialize, Serialize};

pub(super) const RUN_LENGTH: usize = 24;
/// Runs are stored this many presses apart, so any 29 consecutive presses contain one.
pub(super) const STRIDE: usize = 6;
/// The latest 60,000 presses or so.
const MAX_SKETCH_COUNT: usize = 10_000;
const BLOCK_LENGTH: usize = 256;

/// Quantisation levels across the range of scaled times. Four levels make one period.
const LEVEL_COUNT: f32 = 32.0;
/// Of 96 bits. Jitter of 5 ms changes about 8, and unrelated runs differ in about 48.
const MAX_DISTANCE: u32 = 14;
/// Of the flights' 48 bits, which decide where holds are steady.
const MAX_FLIGHT_DISTANCE: u32 = 8;
/// Scaled flights with a lower mean deviation span under a period, and would match by chance.
const MIN_FLIGHT_DEVIATION: f32 = 0.05;

/// The bits of the holds and of the flights. 48 each survive tools that read JSON as doubles.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sketch(u64, u64);

impl Sketch {
    /// `None` unless `run` has [`RUN_LENGTH`] presses whose flights are known and varied.
    pub fn from_run(run: &[Press]) -> Option<Self> {
        let run: &[Press; RUN_LENGTH] = run.try_into().ok()?;
        let flights = scale_times(run.map(|press| press.flight))?;
        let deviation: f32 = flights.iter().map(|flight| (flight - 0.5).abs()).sum();
        if deviation < MIN_FLIGHT_DEVIATION * RUN_LENGTH as f32 {
            return None;
        }
        let holds = scale_times(run.map(|press| press.hold))?;
        Some(Self(encode_phases(holds), encode_phases(flights)))
    }

    fn is_near(self, other: Self) -> bool {
        let flight_distance = self.count_flight_distance(other);
        flight_distance <= MAX_FLIGHT_DISTANCE
            && flight_distance + (self.0 ^ other.0).count_ones() <= MAX_DISTANCE
    }

    fn count_flight_distance(self, other: Self) -> u32 {
        (self.1 ^ other.1).count_ones()
    }
}

/// Maps times into 0..1, with their interquartile mean at 0.5, so that speed cancels. `None` if
/// over a quarter are unknown.
fn scale_times(times: [Option<Millis>; RUN_LENGTH]) -> Option<[f32; RUN_LENGTH]> {
    const QUARTER: usize = RUN_LENGTH / 4;
    if times.iter().filter(|time| time.is_none()).count() > QUARTER {
        return None;
    }
    let times = times.map(|time| time.unwrap_or(Millis::MAX).get());
    let mut sorted = times;
    sorted.sort_unstable();
    let middle_sum: u16 = sorted[QUARTER..3 * QUARTER].iter().sum();
    let mean = f32::from(middle_sum.max(1)) / (2 * QUARTER) as f32;
    Some(times.map(|time| f32::from(time) / (f32::from(time) + mean)))
}

/// In Gray code, so that the Hamming distance of two phases is their distance around the period.
fn encode_phases(scaled_times: [f32; RUN_LENGTH]) -> u64 {
    scaled_times.iter().fold(0, |bits, time| {
        let phase = (time * LEVEL_COUNT) as u64 % 4;
        (bits << 2) | (phase ^ (phase >> 1))
    })
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sketches(VecDeque<Sketch>);

impl Sketches {
    pub fn insert(&mut self, presses: &[Press]) {
        let runs = presses.windows(RUN_LENGTH).step_by(STRIDE);
        runs.filter_map(Sketch::from_run)
            .for_each(|sketch| self.push(sketch));
    }

    pub(super) fn push(&mut self, sketch: Sketch) {
        if self.0.len() >= MAX_SKETCH_COUNT {
            self.0.pop_front();
        }
        self.0.push_back(sketch);
    }

    pub(super) fn count_sketches(&self) -> usize {
        self.0.len()
    }

    /// Appends `other`'s sketches from index `start`.
    pub(super) fn append(&mut self, other: &Self, start: usize) {
        let sketches = other.0.iter().skip(start);
        sketches.for_each(|&sketch| self.push(sketch));
    }

    pub(super) fn keep_latest(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }

    pub(super) fn has_match(&self, sketch: Sketch) -> bool {
        let (front, back) = self.0.as_slices();
        let mut blocks = front.chunks(BLOCK_LENGTH).chain(back.chunks(BLOCK_LENGTH));
        blocks.any(|block| {
            // This loop has no branch, so it is vectorised. It rules out nearly every block.
            let is_close =
                |stored: &&Sketch| stored.count_flight_distance(sketch) <= MAX_FLIGHT_DISTANCE;
            block.iter().filter(is_close).count() > 0
                && block.iter().any(|stored| stored.is_near(sketch))
        })
    }
}

#[cfg(test)]
mod tests {
    use fed_keystrokes::{Key, Synthetic};

    use super::*;

    /// How much better than chance the flight bits predict that a press starts a word,
    /// which is what flight times disclose best.
    fn measure_advantage(classify: impl Fn(&[Press]) -> Option<usize>) -> f32 {
        let generator = Synthetic {
            users: 4,
            ..Synthetic::default()
        };
        let mut counts = [[0_f32; 4]; 2];
        for sample in generator.generate().iter_samples() {
            for run in sample.presses.windows(RUN_LENGTH) {
                let starts_word = run[RUN_LENGTH - 2].key == Key::SPACE;
                if let Some(class) = classify(run) {
                    counts[usize::from(starts_word)][class] += 1.0;
                }
            }
        }
        let [other, first] = counts.map(|row| row.map(|count| count / row.iter().sum::<f32>()));
        (0..4).map(|i| (first[i] - other[i]).max(0.0)).sum()
    }

    #[test]
    fn a_sketch_does_not_disclose_word_boundaries() {
        let from_sketch = measure_advantage(|run| Some(Sketch::from_run(run)?.1 as usize % 4));
        let from_times =
            measure_advantage(|run| Some(usize::from(run.last()?.flight?.get() / 80).min(3)));
        assert!(from_sketch < 0.04, "{from_sketch}");
        assert!(from_times > 0.15, "{from_times}");
    }
}
