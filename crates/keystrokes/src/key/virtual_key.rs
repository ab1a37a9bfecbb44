//! Keys as Windows virtual-key codes, and their characters on a US keyboard.

use serde::{Deserialize, Serialize};

use super::scripts::find_qwerty_character;

/// The punctuation keys of a US keyboard: code, character, and character with Shift.
const PUNCTUATION: [(u8, char, char); 11] = [
    (186, ';', ':'),
    (187, '=', '+'),
    (188, ',', '<'),
    (189, '-', '_'),
    (190, '.', '>'),
    (191, '/', '?'),
    (192, '`', '~'),
    (219, '[', '{'),
    (220, '\\', '|'),
    (221, ']', '}'),
    (222, '\'', '"'),
];
const SHIFTED_DIGITS: &str = ")!@#$%^&*(";

/// A Windows virtual-key code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u8);

impl Key {
    /// A key that was pressed, but that the source does not identify.
    pub const UNKNOWN: Key = Key(0);
    pub const BACKSPACE: Key = Key(8);
    pub const TAB: Key = Key(9);
    pub const ENTER: Key = Key(13);
    pub const SHIFT: Key = Key(16);
    pub const CONTROL: Key = Key(17);
    pub const ALT: Key = Key(18);
    pub const CAPS_LOCK: Key = Key(20);
    pub const SPACE: Key = Key(32);
    pub const META: Key = Key(91);
    /// What input methods and Android keyboards report for every key.
    pub const INPUT_METHOD: Key = Key(229);

    /// The key with a virtual-key code. Left and right modifiers become one key, as most
    /// sources do not tell them apart.
    pub const fn from_code(code: u8) -> Key {
        match code {
            160 | 161 => Key::SHIFT,
            162 | 163 => Key::CONTROL,
            164 | 165 => Key::ALT,
            92 => Key::META,
            _ => Key(code),
        }
    }

    /// The key that types a character on a US keyboard. Ñ is where a Spanish one has it, and a
    /// non-Latin letter where the usual layout of its script has it.
    pub fn from_character(character: char) -> Option<Key> {
        let code = match character {
            'a'..='z' | 'A'..='Z' | '0'..='9' => character.to_ascii_uppercase() as u8,
            ' ' | '\u{a0}' => 32,
            '\n' | '\r' => 13,
            '\t' | '\u{8}' | '\u{1b}' => character as u8,
            '\u{7f}' => 46,
            // What Control and a letter type together.
            '\u{1}'..='\u{1a}' => character as u8 + 64,
            'ñ' | 'Ñ' => 192,
            '\u{80}'.. => return find_qwerty_character(character).and_then(Key::from_character),
            _ => match SHIFTED_DIGITS.find(character) {
                Some(digit) => b'0' + digit as u8,
                None => {
                    let has_character =
                        |key: &&(u8, char, char)| key.1 == character || key.2 == character;
                    PUNCTUATION.iter().find(has_character)?.0
                }
            },
        };
        Some(Key(code))
    }

    /// The lower-case letter, digit or punctuation mark that the key types.
    pub fn to_character(self) -> Option<char> {
        match self.0 {
            b'0'..=b'9' | b'A'..=b'Z' => Some(char::from(self.0).to_ascii_lowercase()),
            code => PUNCTUATION.iter().find(|key| key.0 == code).map(|k| k.1),
        }
    }

    pub const fn is_letter(self) -> bool {
        self.0.is_ascii_uppercase()
    }

    /// Deletes or moves the caret: Backspace, Delete, Insert, the arrows and the page keys.
    pub const fn is_editing(self) -> bool {
        matches!(self.0, 8 | 33..=40 | 45 | 46)
    }

    /// Shift, Control, Alt, Meta or Caps Lock.
    pub const fn is_modifier(self) -> bool {
        matches!(self.0, 16..=18 | 20 | 91 | 92 | 160..=165 | 224 | 225)
    }

    /// False when the code does not say which key was pressed.
    pub const fn is_identified(self) -> bool {
        !matches!(self, Key::UNKNOWN | Key::INPUT_METHOD)
    }
}
