use super::interface::ServerOptimizer;

/// FedAvg with server momentum (Hsu et al., 2019): `v = momentum * v + update`, then
/// `w += learning_rate * v`.
pub struct FedAvgM {
    pub learning_rate: f64,
    pub momentum: f64,
}

impl ServerOptimizer for FedAvgM {
    fn apply_update(
        &self,
        weights: &mut [f32],
        velocities: &mut Vec<f32>,
        update: &mut dyn Iterator<Item = f64>,
    ) {
        velocities.resize(weights.len(), 0.0);
        for ((weight, velocity), delta) in weights.iter_mut().zip(velocities).zip(update) {
            *velocity = (self.momentum * f64::from(*velocity) + delta) as f32;
            *weight += self.learning_rate as f32 * *velocity;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn velocity_carries_over_between_rounds() {
        let optimizer = FedAvgM {
            learning_rate: 2.0,
            momentum: 0.5,
        };
        let (mut weights, mut state) = ([1.0], Vec::new());
        for (delta, expected) in [(4.0, 9.0), (1.0, 15.0)] {
            optimizer.apply_update(&mut weights, &mut state, &mut [delta].into_iter());
            assert_eq!(weights, [expected]);
        }
    }
}
