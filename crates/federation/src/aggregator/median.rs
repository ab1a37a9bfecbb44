use fed_secagg::UnmaskedSum;

use super::coordinates::{compute_trimmed_mean, map_coordinates};
use super::interface::Aggregator;

/// The coordinate-wise median (Yin et al., 2018). It ignores example counts.
#[derive(Default)]
pub struct Median {
    groups: Vec<UnmaskedSum>,
}

impl Aggregator for Median {
    fn add_group(&mut self, sum: UnmaskedSum) {
        self.groups.push(sum);
    }

    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_> {
        Box::new(map_coordinates(&self.groups, |values| {
            compute_trimmed_mean(values, values.len() / 2)
        }))
    }

    fn needs_separate_inputs(&self) -> bool {
        true
    }
}
