use fed_secagg::UnmaskedSum;

use super::coordinates::{count_byzantine_inputs, map_coordinates};
use super::interface::Aggregator;
use super::weighted_mean::WeightedMean;

/// Multi-Krum (Blanchard et al., 2017). Of `n` inputs with `f` assumed Byzantine, it takes the
/// weighted mean of the `n - f` that are closest to their `n - f - 2` nearest neighbours.
pub struct MultiKrum {
    groups: Vec<UnmaskedSum>,
    byzantine_fraction: f64,
    selected: WeightedMean,
}

impl MultiKrum {
    /// `f` is `byzantine_fraction` of the inputs, rounded down.
    pub fn new(byzantine_fraction: f64) -> Self {
        Self {
            groups: Vec::new(),
            byzantine_fraction,
            selected: WeightedMean::default(),
        }
    }

    /// Each input's sum of squared distances to its `neighbour_count` nearest neighbours.
    fn compute_scores(&self, neighbour_count: usize) -> Vec<f64> {
        let mut distances = vec![vec![0.0; self.groups.len()]; self.groups.len()];
        map_coordinates(&self.groups, |values| {
            for (row, value) in distances.iter_mut().zip(&*values) {
                for (distance, other) in row.iter_mut().zip(&*values) {
                    *distance += (value - other).powi(2);
                }
            }
        })
        .for_each(drop);
        let compute_score = |mut row: Vec<f64>| {
            row.sort_unstable_by(f64::total_cmp);
            // The first distance is the input's to itself.
            row.iter().skip(1).take(neighbour_count).sum()
        };
        distances.into_iter().map(compute_score).collect()
    }
}

impl Aggregator for MultiKrum {
    fn add_group(&mut self, sum: UnmaskedSum) {
        self.groups.push(sum);
    }

    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_> {
        let input_count = self.groups.len();
        let byzantine_count = count_byzantine_inputs(self.byzantine_fraction, input_count);
        let selected_count = input_count.saturating_sub(byzantine_count).max(1);
        let scores = self.compute_scores(selected_count.saturating_sub(2).max(1));
        let mut ranked = Vec::from_iter(scores.into_iter().zip(self.groups.drain(..)));
        ranked.sort_by(|(first, _), (second, _)| first.total_cmp(second));
        for (_, sum) in ranked.into_iter().take(selected_count) {
            self.selected.add_group(sum);
        }
        self.selected.compute_update()
    }

    fn needs_separate_inputs(&self) -> bool {
        true
    }
}
