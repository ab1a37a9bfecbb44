//! The timing head's objective: the likelihood of a user's times, with and without their template.

use candle_core::Tensor;
use fed_keystrokes::Press;
use fed_model::{Model, Result};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::augment::{TimingAugmentation, draw_session_strength, simulate_session};

/// The keystrokes whose log likelihood ratios are summed in the discriminative term.
const SEGMENT_LENGTH: usize = 25;

/// In fine-tuning, one unit of a config's `batch` is this many probe keystrokes.
pub const KEYS_PER_BATCH_UNIT: usize = 2 * SEGMENT_LENGTH;
const MAX_PROBE_LENGTH: usize = 100;

/// Simulating another session in every episode hides the population's equipment. Doing so in none
/// makes the head forget other keyboards.
const OTHER_SESSION_PROBABILITY: f64 = 0.5;

/// One user's typing for one step: an enrolment, and probes from a simulated later session.
pub struct Episode {
    pub enrolment: Vec<Press>,
    pub probes: Vec<Vec<Press>>,
}

impl Episode {
    /// `stream` is read cyclically, and must not be empty. The probes have `probe_key_count` keystrokes
    /// in all, a multiple of 100. They are not in the enrolment, unless `stream` is too short.
    pub fn draw(stream: &[Press], probe_key_count: usize, rng: &mut impl Rng) -> Self {
        let start = rng.random_range(0..stream.len());
        let mut presses = stream.iter().cycle().skip(start).copied();
        let strength = draw_session_strength(rng);
        let probe_length = *[50, 100, 100].choose(rng).expect("it is not empty");
        let mut probes: Vec<Vec<Press>> = Vec::new();
        for _ in 0..probe_key_count / probe_length {
            let mut probe: Vec<_> = presses.by_ref().take(probe_length).collect();
            probe[0].flight = None;
            simulate_session(&mut probe, strength, rng);
            probes.push(probe);
        }
        // Log-uniform from 200 to 2,400 keystrokes.
        let length = (200.0 * 12f64.powf(rng.random())) as usize;
        let length = length
            .min(stream.len().saturating_sub(probe_key_count))
            .max(SEGMENT_LENGTH);
        let mut enrolment: Vec<_> = presses.take(length).collect();
        simulate_session(&mut enrolment, strength, rng);
        Self { enrolment, probes }
    }

    /// An episode of fine-tuning, from a `stream` of at least 1 keystroke. It is of a synthetic user
    /// who resembles the real one: on one user alone, the head would learn to ignore its template.
    pub(crate) fn draw_synthetic_user(
        stream: &[Press],
        probe_key_count: usize,
        rng: &mut impl Rng,
    ) -> Self {
        // Log-uniform from 200 to 600 keystrokes.
        let enrolment_length = (200.0 * 3f64.powf(rng.random())) as usize;
        let total_length = enrolment_length + probe_key_count;
        let presses = stream
            .iter()
            .cycle()
            .skip(rng.random_range(0..stream.len()));
        let mut presses = Vec::from_iter(presses.take(total_length.min(stream.len())).copied());
        TimingAugmentation::from_rng(rng).apply(&mut presses);
        // A short stream is split in the same proportion, and its probe keystrokes repeat.
        let split_index = presses.len() * enrolment_length / total_length;
        let probe_presses = presses[split_index..].iter().cycle().take(probe_key_count);
        let probe_presses = Vec::from_iter(probe_presses.copied());
        let mut probes = Vec::from_iter(probe_presses.chunks(MAX_PROBE_LENGTH).map(<[_]>::to_vec));
        probes.iter_mut().for_each(|probe| probe[0].flight = None);
        presses.truncate(split_index.max(1));
        if rng.random_bool(OTHER_SESSION_PROBABILITY) {
            let strength = draw_session_strength(rng);
            for session in probes.iter_mut().chain([&mut presses]) {
                simulate_session(session, strength, rng);
            }
        }
        Self {
            enrolment: presses,
            probes,
        }
    }
}

/// The mean negative log likelihood per keystroke. With a `discriminative_weight` above zero, each
/// probe must also score higher with its own template than with those of the next two episodes.
pub fn compute_likelihood_loss(
    model: &Model,
    episodes: &[Episode],
    discriminative_weight: f64,
) -> Result<Tensor> {
    let enrolments = Vec::from_iter(episodes.iter().map(|episode| episode.enrolment.clone()));
    let probes = Vec::from_iter(
        episodes
            .iter()
            .flat_map(|episode| &episode.probes)
            .map(Vec::as_slice),
    );
    let keys_per_episode: usize = episodes[0].probes.iter().map(Vec::len).sum();
    // The population, the genuine template, and then the impostors'.
    let pass_count = if discriminative_weight > 0.0 { 4 } else { 2 };
    let select_template = |pass: usize, index| {
        Some((index / keys_per_episode + pass.checked_sub(1)?) % episodes.len())
    };
    let segments = model
        .forward_timing_head(&enrolments, &probes, pass_count, select_template)?
        .reshape((pass_count, (), SEGMENT_LENGTH))?
        .sum(2)?;
    let loss = (segments.narrow(0, 0, 2)?.mean_all()? / -(SEGMENT_LENGTH as f64))?;
    if pass_count == 2 {
        return Ok(loss);
    }
    let logits = (segments
        .narrow(0, 1, 3)?
        .broadcast_sub(&segments.narrow(0, 0, 1)?)?
        * 0.7)?;
    let genuine_loss = compute_softplus(&logits.narrow(0, 0, 1)?.neg()?)?.mean_all()?;
    let impostor_loss = compute_softplus(&logits.narrow(0, 1, 2)?)?.mean_all()?;
    Ok((loss + ((genuine_loss + impostor_loss)? * discriminative_weight)?)?)
}

fn compute_softplus(x: &Tensor) -> candle_core::Result<Tensor> {
    x.relu()? + (x.abs()?.neg()?.exp()? + 1.0)?.log()?
}
