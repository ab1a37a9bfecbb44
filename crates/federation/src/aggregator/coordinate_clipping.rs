use fed_secagg::UnmaskedSum;

use super::interface::Aggregator;

/// Clips each value of another aggregator's update to a magnitude of at most `max_update`.
///
/// Masks hide whether one client kept to its own clipping bounds, so it can use those of its whole
/// cohort. An honest update is spread evenly over the weights and a targeted one is not, so this
/// costs less than an L2 bound that limits the attack as much.
pub struct CoordinateClipping {
    pub aggregator: Box<dyn Aggregator>,
    pub max_update: f64,
}

impl Aggregator for CoordinateClipping {
    fn add_group(&mut self, sum: UnmaskedSum) {
        self.aggregator.add_group(sum);
    }

    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_> {
        let max_update = self.max_update;
        Box::new(
            self.aggregator
                .compute_update()
                .map(move |delta| delta.min(max_update).max(-max_update)),
        )
    }

    fn needs_separate_inputs(&self) -> bool {
        self.aggregator.needs_separate_inputs()
    }
}
