/// The parameters of an adaptive server optimizer (Reddi et al., 2021, Algorithm 2).
#[derive(Clone, Copy, Debug)]
pub struct AdaptiveParameters {
    pub learning_rate: f64,
    /// The decay of the first moment.
    pub beta1: f64,
    /// The decay of the second moment.
    pub beta2: f64,
    /// Added to the root of the second moment; a lower value is more adaptive.
    pub tau: f64,
}

impl AdaptiveParameters {
    /// `m = beta1 * m + (1 - beta1) * update`, `v = update_second_moment(v, update^2)`, then
    /// `w += learning_rate * m / (sqrt(v) + tau)`. `moments` has `m` and `v` of each weight; both
    /// start at 0, and have no bias correction.
    pub(super) fn apply_update(
        &self,
        weights: &mut [f32],
        moments: &mut Vec<f32>,
        update: &mut dyn Iterator<Item = f64>,
        update_second_moment: impl Fn(f64, f64) -> f64,
    ) {
        moments.resize(2 * weights.len(), 0.0);
        let (moments, _) = moments.as_chunks_mut();
        for ((weight, moments), delta) in weights.iter_mut().zip(moments).zip(update) {
            let [first_moment, second_moment] = moments.map(f64::from);
            let first_moment = self.beta1 * first_moment + (1.0 - self.beta1) * delta;
            let second_moment = update_second_moment(second_moment, delta * delta);
            *moments = [first_moment as f32, second_moment as f32];
            *weight +=
                (self.learning_rate * first_moment / (second_moment.sqrt() + self.tau)) as f32;
        }
    }
}
