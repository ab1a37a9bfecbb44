//! The distributions that the head predicts: bins of hold time and of flight time.

use std::sync::LazyLock;

use fed_keystrokes::{Millis, Press};

use crate::input::timing::compress_time;

pub const TARGET_BINS: usize = 32;

/// The range of the bins in ms, for hold and flight.
const SPANS: [[f32; 2]; 2] = [[15.0, 400.0], [10.0, 1500.0]];

/// In bins. A target is wider than a clock's tick, so the clock is no evidence of identity.
const TARGET_DEVIATION: f32 = 0.85;

/// For hold and flight, the target of each whole millisecond.
static TARGETS: LazyLock<[Vec<[f32; TARGET_BINS]>; 2]> = LazyLock::new(|| {
    SPANS.map(|span| {
        let [low, high] = span.map(compress_time);
        let compute_target = |ms: u16| {
            let position = ((compress_time(ms.into()) - low) / (high - low)).clamp(0.0, 1.0)
                * (TARGET_BINS - 1) as f32;
            let weights: [f32; TARGET_BINS] = std::array::from_fn(|bin| {
                let distance = (position - bin as f32).abs() / TARGET_DEVIATION;
                if distance < 5.0 {
                    (-0.5 * distance * distance).exp()
                } else {
                    0.0
                }
            });
            let total: f32 = weights.iter().sum();
            weights.map(|weight| weight / total)
        };
        (0..=Millis::MAX.get()).map(compute_target).collect()
    })
});

/// A row per keystroke: the hold's target, then the flight's. An unknown time has zeros.
pub fn encode_targets(presses: &[Press]) -> Vec<f32> {
    let mut rows = Vec::with_capacity(presses.len() * 2 * TARGET_BINS);
    for press in presses {
        for (time, targets) in [press.hold, press.flight].into_iter().zip(&*TARGETS) {
            rows.extend(time.map_or([0.0; TARGET_BINS], |ms| targets[usize::from(ms.get())]));
        }
    }
    rows
}
