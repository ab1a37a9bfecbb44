pub trait ServerOptimizer {
    /// Moves `weights` along `update`, the aggregate of the clients' deltas.
    ///
    /// `state` is empty before the first round. It is checkpointed with the weights, so an
    /// optimizer must keep there everything that it carries between rounds.
    fn apply_update(
        &self,
        weights: &mut [f32],
        state: &mut Vec<f32>,
        update: &mut dyn Iterator<Item = f64>,
    );
}
