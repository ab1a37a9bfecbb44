use fed_privacy::Noise;
use fed_secagg::UnmaskedSum;

use super::interface::Aggregator;
use super::weighted_mean::WeightedMean;

/// DP-FedAvg's aggregate (McMahan et al., 2018): the sum of equally weighted deltas plus Gaussian
/// noise, over the number of clients.
pub struct NoisyMean {
    mean: WeightedMean,
    client_count: usize,
    noise: Noise,
    sensitivity: f64,
}

impl NoisyMean {
    /// `sensitivity` is the largest L2 norm that one client can add to the sum.
    pub fn new(noise: Noise, sensitivity: f64) -> Self {
        Self {
            mean: WeightedMean::default(),
            client_count: 0,
            noise,
            sensitivity,
        }
    }
}

impl Aggregator for NoisyMean {
    fn add_group(&mut self, sum: UnmaskedSum) {
        self.client_count += sum.get_client_count();
        self.mean.add_group(sum);
    }

    fn compute_update(&mut self) -> Box<dyn Iterator<Item = f64> + '_> {
        let mut gaussian = self.noise.build_vector_noise(self.sensitivity);
        let client_count = self.client_count as f64;
        let means = self.mean.compute_update();
        Box::new(means.map(move |mean| mean + gaussian.sample() / client_count))
    }
}
