//! The uploads that make the victims' profiles accept an impostor.

use anyhow::{Context, Result};
use fed_keystrokes::{Corpus, Press, User};
use fed_model::{FrozenPart, Model};
use rand::Rng;
use rand::seq::IndexedRandom;

const STEP_COUNT: usize = 30;
const PAIRS_PER_STEP: usize = 8;
const PROBE_LENGTH: usize = 100;
const ENROLMENT_LENGTH: usize = 600;

/// Training samples only.
pub struct Targets {
    pub impostor: User,
    pub victims: Vec<User>,
}

/// For each weight, the sign of the change by `max_update` that lowers the attack's loss. It follows
/// the sum of all gradients so far (dual averaging), which is less noisy than the last one.
pub fn craft_signs(
    frozen: &FrozenPart,
    weights: &[f32],
    targets: &Targets,
    max_update: f32,
    rng: &mut impl Rng,
) -> Result<Vec<f32>> {
    let (mut signs, mut gradient_sum) = (vec![0.0; weights.len()], vec![0.0; weights.len()]);
    for _ in 0..STEP_COUNT {
        let poisoned = Vec::from_iter(
            weights
                .iter()
                .zip(&signs)
                .map(|(weight, sign)| weight + sign * max_update),
        );
        let gradient = compute_gradient(&frozen.assemble_model(&poisoned, true)?, targets, rng)?;
        for ((sign, sum), slope) in signs.iter_mut().zip(&mut gradient_sum).zip(gradient) {
            *sum += slope;
            *sign = -f32::signum(*sum);
        }
    }
    Ok(signs)
}

/// Of a loss that falls as the impostor's keystrokes become likelier under the victims' templates
/// than under none.
fn compute_gradient(model: &Model, targets: &Targets, rng: &mut impl Rng) -> Result<Vec<f32>> {
    let (mut enrolments, mut probes) = (Vec::new(), Vec::new());
    for _ in 0..PAIRS_PER_STEP {
        let victim = targets
            .victims
            .choose(rng)
            .context("the attack has no victim")?;
        enrolments.push(draw_keystrokes(victim, ENROLMENT_LENGTH, rng));
        probes.push(draw_keystrokes(&targets.impostor, PROBE_LENGTH, rng));
    }
    let probes = Vec::from_iter(probes.iter().map(Vec::as_slice));
    let select_template = |pass, index| (pass == 1).then_some(index / PROBE_LENGTH);
    let log_likelihoods = model.forward_timing_head(&enrolments, &probes, 2, select_template)?;
    let ratios = (log_likelihoods.get(1)? - log_likelihoods.get(0)?)?;
    let gradients = (1.0 - ratios)?.relu()?.mean_all()?.backward()?;
    let mut values = Vec::new();
    for param in model.iter_params().filter(|param| param.is_trainable()) {
        match param.gradient(&gradients)? {
            Some(gradient) => values.extend(gradient.flatten_all()?.to_vec1::<f32>()?),
            None => values.resize(values.len() + param.tensor().elem_count(), 0.0),
        }
    }
    Ok(values)
}

/// `length` consecutive keystrokes of `user`, read cyclically from a random sample on.
fn draw_keystrokes(user: &User, length: usize, rng: &mut impl Rng) -> Vec<Press> {
    let samples = user
        .samples
        .iter()
        .cycle()
        .skip(rng.random_range(0..user.samples.len()));
    samples
        .flat_map(|sample| &sample.presses)
        .take(length)
        .copied()
        .collect()
}

/// A change of `norm` to the population statistics. It moves the centre away from the impostor, who
/// then resembles everybody more, and inflates the within-user scatter, which hides that distance.
pub fn craft_statistics(model: &Model, targets: &Targets, norm: f32) -> Result<Vec<f32>> {
    let (users, width) = (vec![targets.impostor.clone()], model.get_output_width());
    let mut values = model.compute_statistics(&Corpus { users })?;
    values.truncate(width);
    scale_to_norm(&mut values, -0.5);
    for row in 0..width {
        values.extend((0..=row).map(|column| f32::from(row == column) / (width as f32).sqrt()));
    }
    scale_to_norm(&mut values, norm);
    Ok(values)
}

fn scale_to_norm(values: &mut [f32], norm: f32) {
    let old_norm = values.iter().map(|value| value * value).sum::<f32>().sqrt();
    values
        .iter_mut()
        .for_each(|value| *value *= norm / old_norm.max(f32::EPSILON));
}
