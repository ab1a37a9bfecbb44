//! The resolution of the clock that timed a recording.

use crate::Press;

/// Known clock resolutions of operating systems and browsers, coarsest first.
const RESOLUTIONS_MS: [f64; 13] = [
    100.0,
    50.0,
    100.0 / 3.0,
    31.25,
    20.0,
    50.0 / 3.0,
    16.0,
    15.625,
    10.0,
    8.0,
    5.0,
    4.0,
    2.0,
];
/// Longer times accumulate too much drift.
const MAX_TIME_MS: usize = 600;
const MIN_TIME_COUNT: usize = 20;
const MIN_MULTIPLE_SHARE: f64 = 0.8;

/// The coarsest resolution that most holds and flights are multiples of, or 1 ms if there is none.
/// `None` for fewer than 20 known times.
pub fn estimate_clock_resolution_ms<'a>(
    presses: impl IntoIterator<Item = &'a Press>,
) -> Option<f64> {
    let mut counts = [0_usize; MAX_TIME_MS + 1];
    let times = presses.into_iter().flat_map(|p| [p.hold, p.flight]);
    for time in times.flatten() {
        if let Some(count) = counts.get_mut(usize::from(time.get())) {
            *count += 1;
        }
    }
    // Zero is a multiple of every resolution.
    counts[0] = 0;
    let total: usize = counts.iter().sum();
    let matches_resolution = |resolution: &f64| {
        // Both ends of a time are rounded, but a fine resolution would match anything with this tolerance.
        let tolerance = if *resolution >= 8.0 { 1.25 } else { 0.0 };
        let multiples = (0..).zip(counts).filter(|&(ms, count)| {
            let ms = f64::from(ms);
            count > 0 && (ms - (ms / resolution).round().max(1.0) * resolution).abs() <= tolerance
        });
        multiples.map(|(_, count)| count).sum::<usize>() as f64 >= MIN_MULTIPLE_SHARE * total as f64
    };
    (total >= MIN_TIME_COUNT).then(|| {
        RESOLUTIONS_MS
            .into_iter()
            .find(matches_resolution)
            .unwrap_or(1.0)
    })
}
