//! Ends a round: the aggregator reduces the cohort's sums to an update, and the server optimizer
//! (FedAvg by default) applies it.

use fed_secagg::{Step, UnmaskedSum};

use super::events::StepOutcome;
use super::state::{RunState, Transition};
use crate::aggregator::NoisyMean;
use crate::digest::Digest;
use crate::settings::FederationSettings;

/// The largest standard deviation of the noise in a mean loss that is still reported. A trained
/// model's loss is about 1.
const MAX_LOSS_STD: f64 = 0.5;

/// `norm_bound` is the largest L2 norm that one client can have added to one of `sums`.
pub fn finish_round(
    run: &mut RunState,
    step: Step,
    sums: Vec<UnmaskedSum>,
    norm_bound: f64,
) -> Transition {
    let clients: usize = sums.iter().map(UnmaskedSum::get_client_count).sum();
    let clipped: usize = sums.iter().map(UnmaskedSum::get_clipped_count).sum();
    let loss = compute_loss(run, step, &sums, clients);
    if clipped > 0 && run.step_state.noise.is_none() {
        tracing::warn!(
            event = "updates_clipped",
            clipped,
            clients,
            "{clipped} of {clients} updates were clipped; if that is not intended, raise \
             federation.max_change or federation.clip_norm"
        );
    }
    let mut aggregator = match run.step_state.noise {
        Some(noise) => Box::new(NoisyMean::new(noise, norm_bound)),
        None => run.setup.app.create_aggregator(),
    };
    sums.into_iter().for_each(|sum| aggregator.add_group(sum));

    let optimizer = run.setup.app.create_optimizer(run.get_settings());
    let (weights, state) = (&mut run.tensors.weights, &mut run.tensors.optimizer_state);
    optimizer.apply_update(weights, state, &mut aggregator.compute_update());
    run.checkpoint.model.weights = Digest::from_values(weights);
    run.checkpoint.optimizer_state = (!state.is_empty()).then(|| Digest::from_values(state));
    run.finish_step(StepOutcome {
        loss,
        ..StepOutcome::new(step, clients)
    })
}

/// `None` if no loss is reported, or if noise dominates it.
fn compute_loss(
    run: &RunState,
    step: Step,
    sums: &[UnmaskedSum],
    client_count: usize,
) -> Option<f64> {
    if let Some(noise) = &run.step_state.noise {
        let gaussians = noise.build_metric_noise(&run.get_settings().get_metric_bounds(step));
        if gaussians.first()?.std() > MAX_LOSS_STD * client_count as f64 {
            return None;
        }
    }
    let losses = sums.iter().map(|sum| sum.get_metrics().first());
    let noisy_loss = run.add_metric_noise(step, &[losses.sum::<Option<f64>>()?]);
    let example_count = sums.iter().map(UnmaskedSum::get_example_count).sum();
    FederationSettings::decode_mean_loss(example_count, &noisy_loss)
}
