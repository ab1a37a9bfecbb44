//! Splits long samples into windows.

use fed_keystrokes::{Press, Sample};

/// The weights of the score fusion hold for windows of up to about this many keystrokes.
pub const MAX_WINDOW_LEN: usize = 130;

/// Splits `items` into the fewest chunks of at most `max_len`. Their lengths differ by at most 1.
pub fn split_evenly<T>(items: &[T], max_len: usize) -> impl Iterator<Item = &[T]> {
    let count = items.len().div_ceil(max_len);
    (0..count)
        .map(move |index| &items[index * items.len() / count..(index + 1) * items.len() / count])
}

/// Splits a sample of any length into the windows that are embedded and scored.
pub fn split_windows(presses: &[Press]) -> impl Iterator<Item = Sample> {
    split_evenly(presses, MAX_WINDOW_LEN).map(|chunk| Sample {
        presses: chunk.to_vec(),
    })
}
