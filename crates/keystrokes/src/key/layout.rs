//! Physical positions and characters. They name the same keys only on a US layout.

use serde::{Deserialize, Serialize};

use super::names::get_only_character;
use super::scripts::QWERTY;
use crate::Key;

/// The character at each position of [`QWERTY`], for the layouts that move Latin letters.
const LAYOUTS: [&str; 5] = [
    QWERTY,
    // Dvorak, Colemak, AZERTY and QWERTZ.
    "',.pyfgcrl/=aoeuidhtns-;qjkxbmwvz`",
    "qwfpgjluy;[]arstdhneio'zxcvbkm,./`",
    "azertyuiop[]qsdfghjklm'wxcvbn,;./`",
    "qwertzuiop[]asdfghjkl;'yxcvbnm,./`",
];

/// The log-likelihood ratio, in nats, by which another layout must beat the US one.
const LAYOUT_PENALTY: f64 = 6.0;
/// The US layout is assumed until this many distinct keys were observed.
const MIN_DISTINCT_KEYS: usize = 8;
/// A key stops counting at this share of the evidence, so that a few keys cannot decide.
const MAX_KEY_SHARE: f64 = 0.1;
/// The share of a letter distribution that is uniform, which bounds the evidence of one key.
const UNIFORM_SHARE: f64 = 0.05;

/// What a recorder's key identifiers refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyBasis {
    /// A physical position: W3C `code`, evdev, scan codes.
    Position,
    /// What the layout puts there: characters, keysyms, virtual-key codes.
    Character,
}

impl KeyBasis {
    /// The basis that a letter's name shows: `KeyA` and `KEY_A` against `a`, `VK_A` and `65`.
    /// `None` for other keys, such as `Space`, which both bases name alike.
    pub fn from_key_name(name: &str) -> Option<KeyBasis> {
        let word = name.trim().replace('_', "").to_ascii_lowercase();
        match word.strip_prefix("key").and_then(get_only_character) {
            Some('a'..='z') => Some(KeyBasis::Position),
            _ => (Key::from_event_code(name).is_letter()).then_some(KeyBasis::Character),
        }
    }
}

/// How enrolled typing named its keys, with the letter counts that reveal a keyboard layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyConvention {
    pub basis: KeyBasis,
    /// Presses of the key at each position of [`QWERTY`].
    key_counts: Vec<u32>,
}

impl KeyConvention {
    pub fn new(basis: KeyBasis) -> Self {
        let key_counts = vec![0; QWERTY.len()];
        Self { basis, key_counts }
    }

    pub fn count_keys(&mut self, keys: impl IntoIterator<Item = Key>) {
        for index in keys.into_iter().filter_map(|key| find_index(QWERTY, key)) {
            if let Some(count) = self.key_counts.get_mut(index) {
                *count = count.saturating_add(1);
            }
        }
    }

    fn compute_log_probability(&self, key: Key) -> f64 {
        let count = find_index(QWERTY, key).and_then(|index| self.key_counts.get(index));
        let total: f64 = self.key_counts.iter().copied().map(f64::from).sum();
        let share = f64::from(count.copied().unwrap_or(0)) / total.max(1.0);
        ((1.0 - UNIFORM_SHARE) * share + UNIFORM_SHARE / QWERTY.len() as f64).ln()
    }
}

/// Converts keys of the other [`KeyBasis`] to that of a [`KeyConvention`].
///
/// No recorder reports its keyboard layout, so the converter takes the one under which the observed
/// keys best fit the enrolled letter frequencies.
#[derive(Clone, Debug)]
pub struct LayoutConverter {
    convention: KeyConvention,
    /// One for each of [`LAYOUTS`].
    log_likelihoods: [f64; LAYOUTS.len()],
    /// One for each position of [`QWERTY`].
    observed_counts: [f64; QWERTY.len()],
    recent_keys: [Key; 3],
}

impl LayoutConverter {
    pub fn new(convention: KeyConvention) -> Self {
        let mut log_likelihoods = [-LAYOUT_PENALTY; LAYOUTS.len()];
        log_likelihoods[0] = 0.0;
        Self {
            convention,
            log_likelihoods,
            observed_counts: [0.0; QWERTY.len()],
            recent_keys: [Key::UNKNOWN; 3],
        }
    }

    /// Updates the estimate of the layout with one pressed key.
    pub fn observe_key(&mut self, key: Key) {
        // Runs and alternations are navigation or editing more often than text.
        if self.recent_keys.contains(&key) {
            return;
        }
        self.recent_keys.rotate_right(1);
        self.recent_keys[0] = key;
        let total: f64 = self.observed_counts.iter().sum();
        let count = find_index(QWERTY, key).map(|index| &mut self.observed_counts[index]);
        match count {
            Some(count) if *count <= 1.0 + MAX_KEY_SHARE * total => *count += 1.0,
            _ => return,
        }
        for (index, layout) in LAYOUTS.iter().enumerate() {
            let converted = self.convert_with_layout(layout, key);
            self.log_likelihoods[index] += self.convention.compute_log_probability(converted);
        }
    }

    pub fn convert_key(&self, key: Key) -> Key {
        let distinct_count = self
            .observed_counts
            .iter()
            .filter(|&&count| count > 0.0)
            .count();
        let layouts = LAYOUTS.iter().zip(self.log_likelihoods).rev();
        match layouts.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((layout, _)) if distinct_count >= MIN_DISTINCT_KEYS => {
                self.convert_with_layout(layout, key)
            }
            _ => key,
        }
    }

    fn convert_with_layout(&self, layout: &str, key: Key) -> Key {
        let (source, target) = match self.convention.basis {
            KeyBasis::Character => (QWERTY, layout),
            KeyBasis::Position => (layout, QWERTY),
        };
        let character = find_index(source, key).map(|index| target.as_bytes()[index].into());
        character.and_then(Key::from_character).unwrap_or(key)
    }
}

fn find_index(layout: &str, key: Key) -> Option<usize> {
    layout.find(key.to_character()?)
}
