//! The keys of non-Latin letters.

use std::ops::RangeInclusive;

/// The three letter rows of a US keyboard, then the key left of `1`.
pub(super) const QWERTY: &str = "qwertyuiop[]asdfghjkl;'zxcvbnm,./`";

/// The usual layout of each script, in the order of [`QWERTY`]. `_` is a key without a letter.
const SCRIPT_LAYOUTS: [&str; 5] = [
    "йцукенгшщзхъфывапролджэячсмитьбю_ё",
    // The Ukrainian letters that Russian lacks.
    "___________ї_і________є___________",
    "_ςερτυθιοπ__ασδφγηξκλ__ζχψωβνμ____",
    "__קראטוןםפ__שדגכעיחלךף_זסבהנמצתץ__",
    "ضصثقفغعهخحجدشسيبلاتنمكطئءؤر_ىةوزظذ",
];

/// Unicode blocks of alphabets and syllabaries, from Greek to Hangul jamo. Ideographs and Hangul
/// syllables come from an input method, not from one key.
const LETTER_BLOCKS: [RangeInclusive<char>; 2] = ['\u{370}'..='\u{1cff}', '\u{3041}'..='\u{318f}'];

/// The US character on the key that types the non-Latin letter `character`. A letter outside
/// [`SCRIPT_LAYOUTS`] gets a fixed letter key, so that it counts as text.
pub(super) fn find_qwerty_character(character: char) -> Option<char> {
    let letter = character.to_lowercase().next()?;
    if !letter.is_alphabetic() || !LETTER_BLOCKS.iter().any(|block| block.contains(&letter)) {
        return None;
    }
    let mut keys = (SCRIPT_LAYOUTS.iter()).flat_map(|layout| layout.chars().zip(QWERTY.chars()));
    match keys.find(|(typed, _)| *typed == letter) {
        Some((_, position)) => Some(position),
        None => Some(char::from(b'a' + (u32::from(letter) % 26) as u8)),
    }
}
