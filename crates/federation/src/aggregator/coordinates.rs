use fed_secagg::UnmaskedSum;

/// For each weight, `reduce` of the mean deltas of `groups`, in their order. The sums stay packed.
pub(super) fn map_coordinates<'a, T>(
    groups: &'a [UnmaskedSum],
    mut reduce: impl FnMut(&mut [f64]) -> T + 'a,
) -> impl Iterator<Item = T> + 'a {
    let mut means = Vec::from_iter(groups.iter().map(UnmaskedSum::iter_means));
    let mut values = Vec::with_capacity(groups.len());
    std::iter::from_fn(move || {
        values.clear();
        values.extend(means.iter_mut().filter_map(Iterator::next));
        (!values.is_empty()).then(|| reduce(&mut values))
    })
}

/// The mean of `values` without the `cut_count` lowest and the `cut_count` highest. At least one
/// value remains.
pub(super) fn compute_trimmed_mean(values: &mut [f64], cut_count: usize) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let cut_count = cut_count.min((values.len() - 1) / 2);
    let kept = &values[cut_count..values.len() - cut_count];
    kept.iter().sum::<f64>() / kept.len() as f64
}

/// `fraction` of `input_count`, rounded down.
pub(super) fn count_byzantine_inputs(fraction: f64, input_count: usize) -> usize {
    // In floating point, 0.29 * 100 is below 29.
    (fraction * input_count as f64 + 1e-9) as usize
}
