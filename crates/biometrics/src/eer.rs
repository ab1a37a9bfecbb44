//! The equal error rate (EER): the mean of the false accept rate (FAR) and the false reject rate
//! (FRR) at the threshold where they are closest.

/// Returns the EER of two lists of scores, and sorts both.
pub fn compute_equal_error_rate(genuine: &mut [f32], impostor: &mut [f32]) -> f64 {
    genuine.sort_unstable_by(f32::total_cmp);
    impostor.sort_unstable_by(f32::total_cmp);
    let compute_rates = |threshold: f32| {
        let compute_rejected_fraction = |scores: &[f32]| {
            scores.partition_point(|&score| score <= threshold) as f64 / scores.len() as f64
        };
        (
            1.0 - compute_rejected_fraction(impostor),
            compute_rejected_fraction(genuine),
        )
    };
    // FAR falls and FRR rises with the threshold, so only thresholds next to the crossing matter.
    let candidates = [&*genuine, &*impostor].into_iter().flat_map(|scores| {
        let index = scores.partition_point(|&score| {
            let (far, frr) = compute_rates(score);
            frr < far
        });
        &scores[index.saturating_sub(1)..scores.len().min(index + 1)]
    });
    average_closest_rates(candidates.copied().map(compute_rates))
}

/// Returns the EER of a DET curve, such as one of weighted trials. `points` are `(FAR, FRR)` in
/// order of decreasing threshold, and are consumed only up to the crossing.
pub fn find_equal_error_rate(points: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let (mut points, mut before) = (points.into_iter().peekable(), (0.0, 1.0));
    while let Some(point) = points.next_if(|(far, frr)| far < frr) {
        before = point;
    }
    average_closest_rates([before].into_iter().chain(points.next()))
}

/// Of equally close points, the first is used.
fn average_closest_rates(points: impl Iterator<Item = (f64, f64)>) -> f64 {
    let closest = points.min_by(|a, b| (a.0 - a.1).abs().total_cmp(&(b.0 - b.1).abs()));
    closest.map_or(f64::NAN, |(far, frr)| (far + frr) / 2.0)
}
