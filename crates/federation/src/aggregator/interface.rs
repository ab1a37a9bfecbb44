use fed_secagg::UnmaskedSum;

/// The fewest clients in one masked sum, where a cohort is split into groups.
pub const MIN_MASKED_GROUP_SIZE: usize = 10;

/// With fewer inputs, no rule can tell which one is the outlier.
pub const MIN_GROUP_COUNT: usize = 3;

/// Receives one round's sums one at a time, and keeps only as much of them as its rule needs.
///
/// The unit is a group's sum, because secure aggregation reveals nothing finer. A single update is
/// the sum of a group of one.
pub trait Aggregator {
    /// `sum` is unmasked and has passed the range check. No client is in two groups.
    fn add_group(&mut self, sum: UnmaskedSum);

    /// The aggregate delta of each weight. Called once, after the last group.
    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_>;

    /// If false, the whole cohort is one group. If true, each unmasked update is a group, and a
    /// masked cohort is split into groups of at least [`MIN_MASKED_GROUP_SIZE`].
    fn needs_separate_inputs(&self) -> bool {
        false
    }
}
