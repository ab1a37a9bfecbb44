//! A keystroke's times as inputs of the temporal encoder.

use fed_keystrokes::{Millis, Press};

const STEP_MS: usize = 10;

/// Rows of Equation 4's table. The first is for an unknown time.
pub const TIME_STEP_COUNT: usize = Millis::MAX.get() as usize / STEP_MS + 2;

pub fn quantize_time(time: Option<Millis>) -> usize {
    time.map_or(0, |ms| usize::from(ms.get()) / STEP_MS + 1)
}

/// Bins per interval.
pub const BIN_COUNT: usize = 24;

/// The range of the bins for hold, press to press, release to press and release to release.
const BIN_RANGES_MS: [[f32; 2]; 4] = [
    [30.0, 400.0],
    [20.0, 1500.0],
    [-200.0, 1500.0],
    [-100.0, 1500.0],
];

/// More than this many bins from a time, a bin's value is below 1e-5.
const KERNEL_RADIUS: usize = 5;

/// Linear around zero and logarithmic for long times.
pub fn compress_time(ms: f32) -> f32 {
    (ms / 60.0).asinh()
}

/// Writes a row per keystroke into the zeroed `rows`: each of its first `intervals` as a Gaussian
/// over [`BIN_COUNT`] bins.
pub fn write_smooth_bins(presses: &[Press], intervals: usize, rows: &mut [f32]) {
    let ranges = BIN_RANGES_MS.map(|range| range.map(compress_time));
    let mut previous_hold = None;
    for (press, row) in presses
        .iter()
        .zip(rows.chunks_exact_mut(intervals * BIN_COUNT))
    {
        let [hold, flight] =
            [press.hold, press.flight].map(|time| time.map(|ms| f32::from(ms.get())));
        let gap = flight
            .zip(previous_hold)
            .map(|(flight, previous_hold): (f32, f32)| flight - previous_hold);
        let release_interval = gap.zip(hold).map(|(gap, hold)| gap + hold);
        for ((time, [low, high]), bins) in [hold, flight, gap, release_interval]
            .into_iter()
            .zip(ranges)
            .zip(row.chunks_exact_mut(BIN_COUNT))
        {
            if let Some(time) = time {
                let position = ((compress_time(time) - low) / (high - low)).clamp(0.0, 1.0)
                    * (BIN_COUNT - 1) as f32;
                let first = (position as usize + 1).saturating_sub(KERNEL_RADIUS);
                for (bin, value) in bins
                    .iter_mut()
                    .enumerate()
                    .skip(first)
                    .take(2 * KERNEL_RADIUS)
                {
                    *value = (-0.5 * (position - bin as f32).powi(2)).exp();
                }
            }
        }
        previous_hold = hold;
    }
}
