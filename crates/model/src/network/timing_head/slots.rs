//! The rows of a timing template, and the table rows that describe a keystroke's text.

use fed_keystrokes::{Key, Press};

/// Letters have a group each. All digits share one, so no slot tells digits apart.
pub const GROUP_COUNT: usize = 36;
pub const PAIR_COUNT: usize = GROUP_COUNT * GROUP_COUNT;

/// Every pair shares its slot with about four others, so a template does not show which was typed.
pub const PAIR_SLOT_COUNT: usize = 256;

/// A keystroke counts in one slot of each family: three of all keystrokes, its key's, the previous
/// key's, and those of the pairs that end and start with it.
pub const FAMILY_SIZES: [usize; 7] = [
    1,
    1,
    1,
    GROUP_COUNT,
    GROUP_COUNT,
    PAIR_SLOT_COUNT,
    PAIR_SLOT_COUNT,
];
pub const SLOT_COUNT: usize = 3 + 2 * GROUP_COUNT + 2 * PAIR_SLOT_COUNT;

/// A slot's mean shrinks towards zero as if it had this many further keystrokes.
pub const PRIOR_COUNTS: [f32; 7] = [30.0, 30.0, 30.0, 5.0, 5.0, 2.0, 2.0];

/// A keystroke's key, between its neighbours.
#[derive(Clone, Copy)]
pub struct KeyContext {
    pub key: Key,
    pub groups: [usize; 3],
}

impl KeyContext {
    pub fn list(presses: &[Press]) -> impl Iterator<Item = Self> {
        let get_key = |index| {
            presses
                .get(index)
                .map_or(Key::UNKNOWN, |press: &Press| press.key)
        };
        (0..presses.len()).map(move |index| Self {
            key: get_key(index),
            groups: [index.wrapping_sub(1), index, index + 1]
                .map(get_key)
                .map(get_group),
        })
    }

    /// The pair that ends with this key, and the one that starts with it.
    pub fn get_pairs(self) -> [usize; 2] {
        let [previous, current, next] = self.groups;
        [
            previous * GROUP_COUNT + current,
            current * GROUP_COUNT + next,
        ]
    }

    /// The index within each family.
    pub fn get_slots(self, pair_slots: &[usize]) -> [usize; 7] {
        let [ending, starting] = self.get_pairs().map(|pair| pair_slots[pair]);
        [0, 0, 0, self.groups[1], self.groups[0], ending, starting]
    }
}

fn get_group(key: Key) -> usize {
    match (key, key.to_character()) {
        _ if key.is_letter() => usize::from(key.0 - b'A'),
        (Key::SPACE, _) => 26,
        (Key::BACKSPACE, _) => 27,
        (Key::SHIFT, _) => 28,
        (Key::ENTER, _) => 29,
        (_, Some('.')) => 30,
        (_, Some(',')) => 31,
        (_, Some('0'..='9')) => 32,
        (_, Some(_)) => 33,
        _ if key.is_editing() => 34,
        _ => 35,
    }
}

/// The slot of each pair. In order of frequency in `streams`, pairs fill the slots back and forth, so
/// each slot has one frequent pair and some rare ones.
pub fn assign_pair_slots(streams: &[Vec<Press>]) -> Vec<usize> {
    let mut counts = [0usize; PAIR_COUNT];
    for context in streams.iter().flat_map(|presses| KeyContext::list(presses)) {
        counts[context.get_pairs()[0]] += 1;
    }
    let mut pairs: Vec<usize> = (0..PAIR_COUNT).collect();
    pairs.sort_by_key(|&pair| std::cmp::Reverse(counts[pair]));
    let slots = (0..PAIR_SLOT_COUNT)
        .chain((0..PAIR_SLOT_COUNT).rev())
        .cycle();
    let mut pair_slots = vec![0; PAIR_COUNT];
    for (pair, slot) in pairs.into_iter().zip(slots) {
        pair_slots[pair] = slot;
    }
    pair_slots
}

/// The prior count of each slot of one template.
pub fn list_prior_counts() -> impl Iterator<Item = f32> {
    let families = PRIOR_COUNTS.into_iter().zip(FAMILY_SIZES);
    families.flat_map(|(prior_count, size)| std::iter::repeat_n(prior_count, size))
}
