//! The sliding window of presses that is scored, and the quality checks on each step.

use std::collections::BTreeSet;

use fed_biometrics::{KeyVariety, is_text_key, is_usable};
use fed_keystrokes::{Key, Millis, Press};
use serde::{Deserialize, Serialize};

use crate::Flaw;

/// The latest `WINDOW_LENGTH` presses are scored after every `STEP_LENGTH`.
const WINDOW_LENGTH: usize = 30;
pub(super) const STEP_LENGTH: usize = 5;
/// This many consecutive steps of corrections, digits or repeated keys are part of ordinary typing.
const MAX_INTERRUPTION_STEPS: usize = 2;
/// The weight of a window with no words in it. Above zero, so that no choice of keys avoids a lock.
const MIN_WEIGHT: f32 = 0.5;
const MAX_FEW_KEY_COUNT: usize = 8;
/// Every clock that is too coarse ticks at a multiple of this.
const COARSE_TICK_MS: u16 = 50;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Window {
    pub presses: Vec<Press>,
    /// How many of `presses` were typed before trust last expired.
    pub stale_count: usize,
    variety: KeyVariety,
    /// How many of the latest steps were not scored.
    unscored_step_count: usize,
}

/// The result of [`Window::push_step`].
pub(super) struct Step {
    /// Why the window cannot be scored after this step.
    pub quality_failure: Option<Flaw>,
    /// Whether that failure is part of ordinary typing.
    pub is_interruption: bool,
    pub text_key_count: usize,
    /// How many of the step's keys are not among the latest few distinct ones.
    pub new_key_count: usize,
}

impl Window {
    pub fn push_step(&mut self, step: &[Press]) -> Step {
        let text_key_counts = Vec::from_iter(step.iter().map(|p| self.variety.push(p.key)));
        // Such a step stays out of the window, where earlier presses would authenticate it.
        let step_failure = self.check_step_quality(step);
        if step_failure.is_none() {
            self.presses.extend(step);
            let expired_count = self.presses.len().saturating_sub(WINDOW_LENGTH);
            self.presses.drain(..expired_count);
            self.stale_count = self.stale_count.saturating_sub(expired_count);
        }
        let failure = step_failure.or_else(|| Flaw::of(&self.presses));
        self.unscored_step_count = failure.map_or(0, |_| self.unscored_step_count + 1);
        let is_brief = self.unscored_step_count <= MAX_INTERRUPTION_STEPS;
        if !is_brief && step_failure.is_some_and(|failure| failure != Flaw::Editing) {
            // The window ends in the start of this input, and is no evidence about later presses.
            self.presses.clear();
            self.stale_count = 0;
        }
        let is_key_failure = matches!(
            failure,
            Some(Flaw::Editing | Flaw::FewKeys | Flaw::FewLetters)
        );
        Step {
            quality_failure: failure,
            is_interruption: is_brief && is_key_failure,
            text_key_count: text_key_counts.iter().sum(),
            new_key_count: text_key_counts.iter().filter(|&&count| count > 0).count(),
        }
    }

    /// Genuine scores are lower on digits, shortcuts and corrections than on words.
    pub fn compute_weight(&self) -> f32 {
        let word_key_count = count_presses(&self.presses, |press| {
            press.key.is_letter() || press.key == Key::SPACE
        });
        let fraction = word_key_count as f32 / self.presses.len() as f32;
        fraction.sqrt().max(MIN_WEIGHT)
    }

    /// Whether the window may be the start of a game or the like.
    pub fn has_few_keys(&self) -> bool {
        let keys = self.presses.iter().map(|press| press.key);
        BTreeSet::from_iter(keys).len() <= MAX_FEW_KEY_COUNT
    }

    fn check_step_quality(&self, step: &[Press]) -> Option<Flaw> {
        if count_presses(step, is_usable) < 2 {
            let failure = Flaw::needing(step, STEP_LENGTH);
            let failure =
                failure.filter(|failure| matches!(failure, Flaw::InputMethod | Flaw::Untimed));
            return failure.or(Some(Flaw::Editing));
        }
        let letter_count = count_presses(step, |press| press.key.is_letter());
        let symbol_count = count_presses(step, |press| {
            is_text_key(press.key) && press.key != Key::SPACE
        });
        if self.variety.is_repetitive() {
            Some(Flaw::FewKeys)
        } else if count_presses(step, |press| press.flight.is_some()) < 2 {
            Some(Flaw::Untimed)
        } else if let Some(tick_ms) = find_coarse_tick(step) {
            Some(Flaw::CoarseClock { tick_ms })
        } else {
            (letter_count == 0 && symbol_count >= 3).then_some(Flaw::FewLetters)
        }
    }
}

fn count_presses(presses: &[Press], predicate: impl Fn(&Press) -> bool) -> usize {
    presses.iter().filter(|press| predicate(press)).count()
}

/// A step has too few times for the test in [`Flaw::of`], so every one must lie on the tick.
fn find_coarse_tick(step: &[Press]) -> Option<u16> {
    let times = step.iter().flat_map(|press| [press.flight, press.hold]);
    // The first flight may start on the previous clock.
    let times = times.skip(1).flatten().map(Millis::get);
    let is_tick = |tick_ms: &u16| times.clone().all(|ms| (ms + 1) % tick_ms <= 2);
    [2 * COARSE_TICK_MS, COARSE_TICK_MS]
        .into_iter()
        .find(is_tick)
}
