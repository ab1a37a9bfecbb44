use super::adaptive::AdaptiveParameters;
use super::interface::ServerOptimizer;

/// FedYogi (Reddi et al., 2021): `v -= (1 - beta2) * update^2 * sign(v - update^2)`.
pub struct FedYogi(pub AdaptiveParameters);

impl ServerOptimizer for FedYogi {
    fn apply_update(
        &self,
        weights: &mut [f32],
        moments: &mut Vec<f32>,
        update: &mut dyn Iterator<Item = f64>,
    ) {
        let beta2 = self.0.beta2;
        self.0
            .apply_update(weights, moments, update, |second_moment, square| {
                let sign = f64::from(second_moment.total_cmp(&square) as i8);
                second_moment - (1.0 - beta2) * square * sign
            });
    }
}
