//! Allows for an enrolled user who types more slowly than at enrolment.

use fed_keystrokes::{Millis, Press};
use fed_model::Comparison;

use crate::{Result, Verifier};

/// The divisors of holds and of flights that are tried.
const SLOWDOWNS: [[f64; 2]; 2] = [[1.5, 1.5], [1.0, 1.5]];
/// A slowdown must raise the support by this much to explain a window.
const MIN_GAIN: f32 = 2.5;
/// The margin then replaces the support, since it better rejects a slower impostor.
const NEUTRAL_MARGIN: f32 = -0.5;
const SUPPORT_PER_MARGIN: f32 = 4.0;
const MAX_SUPPORT: f32 = 3.0;

/// A higher support for `window`, if its `support` is negative and slower typing explains that.
pub(super) fn rescore_as_slower(
    verifier: &Verifier,
    window: &[Press],
    support: f32,
) -> Result<Option<f32>> {
    if support >= 0.0 {
        return Ok(None);
    }
    let comparisons = compare_sped_up(verifier, window)?;
    let scores = comparisons.iter().map(|comparison| comparison.score);
    let explaining = scores.filter(|s| s.support > support + MIN_GAIN);
    let supports = explaining.map(|s| SUPPORT_PER_MARGIN * (s.margin - NEUTRAL_MARGIN));
    let best = supports.filter(|&slower| slower > support).reduce(f32::max);
    Ok(best.map(|slower| slower.min(MAX_SUPPORT)))
}

/// Compares `window` with the profile after undoing each of [`SLOWDOWNS`].
pub(super) fn compare_sped_up(verifier: &Verifier, window: &[Press]) -> Result<Vec<Comparison>> {
    let divide = |time: Option<Millis>, divisor| Millis::new(f64::from(time?.get()) / divisor);
    let runs = SLOWDOWNS.map(|[hold_divisor, flight_divisor]| {
        let presses = window.iter().map(|press| Press {
            key: press.key,
            hold: divide(press.hold, hold_divisor),
            flight: divide(press.flight, flight_divisor),
        });
        presses.collect::<Vec<_>>()
    });
    runs.iter()
        .map(|run| verifier.score_unchecked(run))
        .collect()
}
