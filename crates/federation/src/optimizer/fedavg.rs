use super::interface::ServerOptimizer;

/// Federated averaging (McMahan et al., 2017): `w += learning_rate * update`.
pub struct FedAvg {
    /// 1 replaces the model with the average of the clients' models.
    pub learning_rate: f64,
}

impl ServerOptimizer for FedAvg {
    fn apply_update(
        &self,
        weights: &mut [f32],
        _state: &mut Vec<f32>,
        update: &mut dyn Iterator<Item = f64>,
    ) {
        for (weight, delta) in weights.iter_mut().zip(update) {
            *weight += (self.learning_rate * delta) as f32;
        }
    }
}
