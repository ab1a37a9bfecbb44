//! Escapes control characters, so that untrusted text cannot control a terminal.

use std::fmt::Display;

/// Whether a terminal would act on `character`, or break or reorder the line at it.
pub(crate) fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A user's name or path on one line, with control characters in JSON's escape syntax.
pub fn escape_controls(text: impl Display) -> String {
    escape_except(text, &[])
}

/// Escapes a whole message, whose own layout may use line feeds and tabs. JSON keeps its value.
pub fn escape_message(message: impl Display) -> String {
    escape_except(message, &['\n', '\t'])
}

fn escape_except(text: impl Display, allowed: &[char]) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        match character {
            _ if !needs_escape(character) || allowed.contains(&character) => {
                escaped.push(character)
            }
            '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            _ => escaped.push_str(&format!("\\u{:04x}", u32::from(character))),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_other_text_is_unchanged() {
        assert_eq!(
            escape_controls("a\n\r\t\x1b[2J\u{9b}\u{202e}"),
            r"a\n\r\t\u001b[2J\u009b\u202e"
        );
        assert_eq!(escape_controls(r"José 李 C:\x"), r"José 李 C:\x");
        assert_eq!(escape_message("a\tb\nc\r"), "a\tb\nc\\r");
    }
}
