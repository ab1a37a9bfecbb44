use super::adaptive::AdaptiveParameters;
use super::interface::ServerOptimizer;

/// FedAdam (Reddi et al., 2021): `v = beta2 * v + (1 - beta2) * update^2`.
pub struct FedAdam(pub AdaptiveParameters);

impl ServerOptimizer for FedAdam {
    fn apply_update(
        &self,
        weights: &mut [f32],
        moments: &mut Vec<f32>,
        update: &mut dyn Iterator<Item = f64>,
    ) {
        let beta2 = self.0.beta2;
        self.0
            .apply_update(weights, moments, update, |second_moment, square| {
                beta2 * second_moment + (1.0 - beta2) * square
            });
    }
}
