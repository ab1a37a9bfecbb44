use fed_secagg::UnmaskedSum;

use super::interface::Aggregator;

/// FedAvg's aggregate: `sum(n * delta) / sum(n)`, for example counts `n`.
#[derive(Default)]
pub struct WeightedMean {
    /// Stays packed, so that a round of one group needs no vector of `f64`.
    first_group: Option<UnmaskedSum>,
    /// `sum(n * delta)` over the other groups.
    weighted_sums: Vec<f64>,
    example_count: u64,
}

impl Aggregator for WeightedMean {
    fn add_group(&mut self, sum: UnmaskedSum) {
        self.example_count += sum.get_example_count();
        if self.first_group.is_none() {
            self.first_group = Some(sum);
            return;
        }
        self.weighted_sums.resize(sum.iter_means().len(), 0.0);
        for (total, mean) in self.weighted_sums.iter_mut().zip(sum.iter_means()) {
            *total += sum.get_example_count() as f64 * mean;
        }
    }

    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_> {
        let Some(first_group) = &self.first_group else {
            return Box::new(std::iter::empty());
        };
        if self.weighted_sums.is_empty() {
            return Box::new(first_group.iter_means());
        }
        let (first_count, total_count) = (
            first_group.get_example_count() as f64,
            self.example_count as f64,
        );
        let pairs = first_group.iter_means().zip(&self.weighted_sums);
        Box::new(pairs.map(move |(mean, others)| (first_count * mean + others) / total_count))
    }
}

#[cfg(test)]
mod tests {
    use fed_secagg::{Step, SumAccumulator};

    use super::*;
    use crate::settings::FederationSettings;

    #[test]
    fn the_mean_does_not_depend_on_the_grouping() {
        let settings = FederationSettings::new(3, 1);
        let encoding = settings.build_encoding(Step::Round(1), 1, 3).unwrap();
        let updates = [(0.5, 10), (-0.25, 40), (0.75, 50)];
        for group_size in 1..=3 {
            let mut aggregator = WeightedMean::default();
            for group in updates.chunks(group_size) {
                let mut sum = SumAccumulator::new(&encoding);
                for &(delta, example_count) in group {
                    let upload = encoding.encode_upload(&[delta], example_count, &[0.0], 0);
                    sum.add_upload(&upload.unwrap()).unwrap();
                }
                aggregator.add_group(sum.decode_sum().unwrap());
            }
            let mean = aggregator.compute_update().next().unwrap();
            assert!(
                (mean - 0.325).abs() < 1e-3,
                "groups of {group_size}: {mean}"
            );
        }
    }
}
