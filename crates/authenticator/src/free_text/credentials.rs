//! Keeps words that may be credentials out of the timing template, whose slots depend on the keys.

use fed_keystrokes::{Key, Press};

const TAB: Key = Key(b'\t');
/// A longer run is text in a language without spaces.
const MAX_CREDENTIAL_LENGTH: usize = 64;

/// The runs of `presses` between the words that contain a digit or are ended by Enter or Tab.
pub(crate) fn split_at_credentials(presses: &[Press]) -> Vec<&[Press]> {
    let (mut runs, mut run_start, mut word_start) = (Vec::new(), 0, 0);
    for word in presses.split_inclusive(|p| [Key::SPACE, Key::ENTER, TAB].contains(&p.key)) {
        if word.len() <= MAX_CREDENTIAL_LENGTH && word.iter().any(is_credential_marker) {
            runs.push(&presses[run_start..word_start]);
            run_start = word_start + word.len();
        }
        word_start += word.len();
    }
    runs.push(&presses[run_start..]);
    runs.retain(|run| !run.is_empty());
    runs
}

fn is_credential_marker(press: &Press) -> bool {
    [Key::ENTER, TAB].contains(&press.key) || matches!(press.key.to_character(), Some('0'..='9'))
}
