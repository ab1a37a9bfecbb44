use fed_secagg::UnmaskedSum;

use super::coordinates::{compute_trimmed_mean, count_byzantine_inputs, map_coordinates};
use super::interface::Aggregator;

/// The coordinate-wise trimmed mean (Yin et al., 2018). It ignores example counts.
pub struct TrimmedMean {
    groups: Vec<UnmaskedSum>,
    byzantine_fraction: f64,
}

impl TrimmedMean {
    /// Cuts `byzantine_fraction` of the inputs, rounded down, at each end.
    pub fn new(byzantine_fraction: f64) -> Self {
        Self {
            groups: Vec::new(),
            byzantine_fraction,
        }
    }
}

impl Aggregator for TrimmedMean {
    fn add_group(&mut self, sum: UnmaskedSum) {
        self.groups.push(sum);
    }

    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_> {
        let cut_count = count_byzantine_inputs(self.byzantine_fraction, self.groups.len());
        Box::new(map_coordinates(&self.groups, move |values| {
            compute_trimmed_mean(values, cut_count)
        }))
    }

    fn needs_separate_inputs(&self) -> bool {
        true
    }
}
