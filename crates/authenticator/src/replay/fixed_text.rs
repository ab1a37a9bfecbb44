//! Detects a replay of a fixed phrase, whose enrolled times the profile holds.

/// The tolerance grows with the phrase, since a few times often repeat by chance.
const TOLERANCE_PER_KEY_MS: f32 = 0.5;
const MAX_TOLERANCE_MS: f32 = 5.0;
const MAX_SPEED_CHANGE: f32 = 2.0;

/// Whether `probe` is a linear function of `reference`, apart from a few ms of jitter. Each holds
/// the hold times and the flight times of one entry, in ms.
pub(crate) fn is_phrase_replay(
    reference: &[Vec<Option<f32>>; 2],
    probe: &[Vec<Option<f32>>; 2],
) -> bool {
    let (mut squared_error, mut time_count) = (0.0, 0);
    for (reference, probe) in reference.iter().zip(probe) {
        let pairs = reference.iter().zip(probe).filter_map(|(x, y)| x.zip(*y));
        let pairs: Vec<_> = pairs.collect();
        squared_error += compute_squared_error(&pairs);
        time_count += pairs.len();
    }
    let tolerance = (TOLERANCE_PER_KEY_MS * time_count.div_ceil(2) as f32).min(MAX_TOLERANCE_MS);
    // The two fits have four parameters.
    squared_error < tolerance.powi(2) * time_count.saturating_sub(4) as f32
}

/// The residual sum of squares of the best line through `pairs` whose slope is a plausible speed.
fn compute_squared_error(pairs: &[(f32, f32)]) -> f32 {
    let count = pairs.len() as f32;
    let mean_x = pairs.iter().map(|(x, _)| x).sum::<f32>() / count;
    let mean_y = pairs.iter().map(|(_, y)| y).sum::<f32>() / count;
    let centred = pairs.iter().map(|(x, y)| (x - mean_x, y - mean_y));
    let covariance: f32 = centred.clone().map(|(x, y)| x * y).sum();
    let variance: f32 = centred.clone().map(|(x, _)| x * x).sum();
    let slope = (covariance / variance.max(1.0)).clamp(1.0 / MAX_SPEED_CHANGE, MAX_SPEED_CHANGE);
    centred.map(|(x, y)| (y - slope * x).powi(2)).sum()
}
