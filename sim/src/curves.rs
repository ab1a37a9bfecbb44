//! What the plots of `reproduce` and `compare` share.

use fed_report::{Axis, Scale};

pub const ACCURACY_AXIS: Axis = Axis::new("accuracy", Scale::Percent);
pub const ROUND_AXIS: Axis = Axis::new("round", Scale::Count);
pub const DET_AXES: [Axis; 2] = [
    Axis::new("false accept rate", Scale::LogPercent),
    Axis::new("false reject rate", Scale::LogPercent),
];

/// The pointwise mean of `curves`, which have the same x values, truncated to the shortest.
pub fn average_curves(curves: impl ExactSizeIterator<Item = Vec<(f64, f64)>>) -> Vec<(f64, f64)> {
    let curve_count = curves.len() as f64;
    let sums = curves.reduce(|sums, next| {
        let pairs = sums.into_iter().zip(next);
        pairs.map(|((x, sum), (_, y))| (x, sum + y)).collect()
    });
    (sums.into_iter().flatten())
        .map(|(x, sum)| (x, sum / curve_count))
        .collect()
}
