//! Turns the comparison of a window into evidence for the sequential test.
//!
//! With a timing head, a step's support is the sum of its own keys' log likelihood ratios, so a
//! takeover counts from its first key. docs/access-control.md names the data that the constants
//! were fitted to.

use fed_biometrics::ComparisonScore;
use fed_model::Comparison;

use super::cusum::{Evidence, Parameters};
use super::slowdown::{compare_sped_up, rescore_as_slower};
use super::window::{STEP_LENGTH, Window};
use crate::{Result, Verifier};

/// The bounds of one key's log likelihood ratio.
const KEY_RATIO_BOUNDS: [f32; 2] = [-3.0, 1.5];
/// A step's support is linear in its keys' ratios and in its window's support, which has the
/// embedding's evidence.
const KEY_RATIO_WEIGHT: f32 = 1.83;
const WINDOW_SUPPORT_WEIGHT: f32 = 1.4;
const SUPPORT_BIAS: f32 = 1.83;
const TIMING_PARAMETERS: Parameters = Parameters {
    max_increment: 12.0,
    base_support: 4.0,
    reference_slope: 1.1,
    max_reference: 4.1,
    min_free_margin: -0.1,
    min_grant_margin: 0.25,
    max_margin_drop: 0.75,
};

/// A step with fewer new keys has less weight, so that the start of a game cannot lock.
const FULL_WEIGHT_NEW_KEY_COUNT: f32 = 2.0;
/// Trust needs this window support on average. `verify`'s threshold is for a single comparison, and
/// would reject too many short genuine windows.
const MIN_TRUST_SUPPORT: f32 = 0.6;
const SUPPORT_PER_MARGIN: f32 = 4.0;

/// A window below this margin is also scored as slower typing.
const MAX_SLOWDOWN_MARGIN: f32 = -0.5;
/// A slowdown must raise the window's support by this much to explain it.
const MIN_SLOWDOWN_GAIN: f32 = 3.0;
/// Offsets an impostor's gain from the best of several scores.
const SLOWDOWN_PENALTY: f32 = 0.55;
const MAX_SLOWDOWN_SUPPORT: f32 = 1.1;

pub(super) fn select_parameters(verifier: &Verifier) -> Result<Parameters> {
    let (model, _) = verifier.get_free_text_comparator()?;
    Ok(match model.has_timing_head() {
        true => TIMING_PARAMETERS,
        false => Parameters::default(),
    })
}

/// `comparison` is of `window`, whose last step has `new_key_count` new keys.
pub(super) fn compute_evidence(
    verifier: &Verifier,
    window: &Window,
    comparison: &Comparison,
    new_key_count: usize,
) -> Result<Evidence> {
    let has_timing = !comparison.key_ratios.is_empty();
    let ComparisonScore {
        mut support,
        mut margin,
        ..
    } = comparison.score;
    let mut weight = window.compute_weight();
    if has_timing {
        margin = (support - MIN_TRUST_SUPPORT) / SUPPORT_PER_MARGIN;
        if window.has_few_keys() {
            // Below `min_grant_margin`, so such a window can only keep trust.
            margin = margin.min(0.0);
        }
        support = compute_step_support(comparison);
        weight *= (new_key_count as f32 / FULL_WEIGHT_NEW_KEY_COUNT).min(1.0);
    }
    // Presses from before the timeout must not authenticate later ones.
    if window.stale_count > 0 && support.max(margin) >= 0.0 {
        return Ok(Evidence::Neutral);
    }
    let slower_support = match has_timing {
        true => rescore_step_as_slower(verifier, window, comparison)?,
        false => rescore_as_slower(verifier, &window.presses, support)?,
    };
    Ok(match slower_support {
        Some(support) => Evidence::Slower {
            support: support * weight,
        },
        None => Evidence::Scored {
            support,
            weight,
            margin,
        },
    })
}

fn compute_step_support(comparison: &Comparison) -> f32 {
    let [low, high] = KEY_RATIO_BOUNDS;
    let step_ratios = comparison.key_ratios.iter().rev().take(STEP_LENGTH);
    let ratio_sum: f32 = step_ratios.map(|ratio| ratio.clamp(low, high)).sum();
    KEY_RATIO_WEIGHT * ratio_sum + WINDOW_SUPPORT_WEIGHT * comparison.score.support + SUPPORT_BIAS
}

/// A higher support for the last step of `window`, if slower typing explains a low margin.
fn rescore_step_as_slower(
    verifier: &Verifier,
    window: &Window,
    comparison: &Comparison,
) -> Result<Option<f32>> {
    if comparison.score.margin >= MAX_SLOWDOWN_MARGIN {
        return Ok(None);
    }
    let mut candidates = compare_sped_up(verifier, &window.presses)?;
    candidates.retain(|c| c.score.support > comparison.score.support + MIN_SLOWDOWN_GAIN);
    let best = candidates.iter().map(compute_step_support).reduce(f32::max);
    let support = best.map(|best| (best - SLOWDOWN_PENALTY).min(MAX_SLOWDOWN_SUPPORT));
    let support = support.filter(|&support| support > compute_step_support(comparison));
    Ok(support.map(|support| support.max(-TIMING_PARAMETERS.max_increment)))
}
