//! Canonical forms of user names, column names and cells.

use unicode_normalization::UnicodeNormalization;

/// `name` without surrounding spaces, and without the `.0` that a spreadsheet adds to a number.
pub(crate) fn trim_name(name: &str) -> &str {
    let name =
        name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
    match name.split_once(['.', ',']) {
        // Three zeros can be a thousand.
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|byte| byte == b'0') => {
            if is_number(whole) {
                whole
            } else {
                name
            }
        }
        _ => name,
    }
}

/// Equal for names that differ in letter case, width, Unicode normal form, spacing or leading zeros.
pub(crate) fn normalize_name(name: &str) -> String {
    let narrow = fold_width(name);
    let name = trim_name(narrow.as_deref().unwrap_or(name));
    if is_number(name) {
        let significant = name.trim_start_matches('0').len().max(1);
        return name[name.len() - significant..].to_owned();
    }
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return name.to_ascii_lowercase();
    }
    let words: Vec<_> = name.split_whitespace().collect();
    words.join(" ").to_lowercase().nfc().collect()
}

/// `cell` in ASCII, if it has the full-width forms that East Asian input methods type.
pub(crate) fn fold_width(cell: &str) -> Option<String> {
    let is_full_width = |c| matches!(c, '\u{ff01}'..='\u{ff5e}');
    (!cell.is_ascii() && cell.contains(is_full_width)).then(|| cell.nfkc().collect())
}

/// `text` in lower case, with letters and digits only.
pub(crate) fn normalize_word(text: &str) -> String {
    let kept = text.chars().filter(|c| c.is_alphanumeric());
    kept.map(|c| c.to_ascii_lowercase()).collect()
}

pub(crate) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A name from outside, without the control characters that a terminal would obey.
pub(crate) fn replace_controls(name: &str) -> String {
    name.replace(char::is_control, "?")
}
