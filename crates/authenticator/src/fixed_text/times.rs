//! The stored form of one entry of a phrase.

use fed_keystrokes::{Millis, Press};

/// The compressed scale is linear up to about this time.
const LINEAR_RANGE_MS: f32 = 30.0;

/// Holds and the gaps between them, alternating, on a compressed scale.
pub(super) type Times = Vec<Option<f32>>;

pub(super) fn extract_times(entry: &[Press]) -> Times {
    let to_ms = |time: Millis| f32::from(time.get());
    // Like a logarithm, but a gap may be negative. Three decimals keep the file small.
    let compress = |ms: f32| ((ms / LINEAR_RANGE_MS).asinh() * 1e3).round() / 1e3;
    let mut times = Vec::with_capacity(2 * entry.len());
    for (index, press) in entry.iter().enumerate() {
        let hold = press.hold.map(to_ms);
        times.push(hold.map(compress));
        if let Some(next) = entry.get(index + 1) {
            // Within a phrase, an unknown flight is a long pause.
            let flight = to_ms(next.flight.unwrap_or(Millis::MAX));
            times.push(hold.map(|hold| compress(flight - hold)));
        }
    }
    times
}

/// The holds and the flights, in ms.
pub(super) fn decompress_times(times: &Times) -> [Vec<Option<f32>>; 2] {
    let to_ms = |time: Option<f32>| time.map(decompress_time);
    let holds = times.iter().step_by(2).map(|&hold| to_ms(hold));
    let pairs = times.chunks_exact(2);
    let flights = pairs.map(|pair| Some(to_ms(pair[0])? + to_ms(pair[1])?));
    [holds.collect(), flights.collect()]
}

/// One element of [`Times`], in ms.
pub(super) fn decompress_time(time: f32) -> f32 {
    time.sinh() * LINEAR_RANGE_MS
}
