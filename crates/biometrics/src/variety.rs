//! Distinguishes text from input that stays on a few keys, however the two are interleaved.

use fed_keystrokes::Key;
use serde::{Deserialize, Serialize};

/// About half of the keys of prose are not among the last this many distinct ones.
const RECENT_KEY_COUNT: usize = 8;
/// Prose rarely has this many keystrokes in a row without a new key.
const REPETITIVE_PRESS_COUNT: usize = 10;

/// Whether `key` may enter text or a command, unlike a modifier or an editing key.
pub fn is_text_key(key: Key) -> bool {
    !key.is_editing() && !key.is_modifier()
}

/// A least-recently-used cache of text keys. Padding evicts entries from it, so padding makes
/// text cause more misses and never fewer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyVariety {
    /// Most recent first.
    recent_keys: Vec<Key>,
    presses_since_miss: usize,
    uncounted_key_count: usize,
}

impl KeyVariety {
    /// Returns how many keys of text `key` completes: none on a hit, and on a miss itself and the
    /// hits just before it.
    pub fn push(&mut self, key: Key) -> usize {
        self.presses_since_miss += 1;
        if !is_text_key(key) {
            return 0;
        }
        // An unidentified code may stand for any key.
        let is_hit = key.is_identified() && self.recent_keys.contains(&key);
        self.recent_keys.retain(|&recent| recent != key);
        self.recent_keys.insert(0, key);
        self.recent_keys.truncate(RECENT_KEY_COUNT);
        if is_hit {
            self.uncounted_key_count = (self.uncounted_key_count + 1).min(REPETITIVE_PRESS_COUNT);
            return 0;
        }
        self.presses_since_miss = 0;
        1 + std::mem::take(&mut self.uncounted_key_count)
    }

    /// Whether the latest keystrokes stay on a few keys.
    pub fn is_repetitive(&self) -> bool {
        self.presses_since_miss >= REPETITIVE_PRESS_COUNT
    }
}
