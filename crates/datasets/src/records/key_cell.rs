//! A key as one cell of a file gives it.

use fed_keystrokes::{Key, KeyBasis};

use crate::normalize::{fold_width, normalize_word};

/// How a cell gave its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyForm {
    /// 0 to 9, which is a code or a character.
    Digit,
    Number,
    Character,
    /// A letter's physical position, such as `KeyA`.
    Position,
    Name,
    Unknown,
    Mouse,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyCell {
    /// A virtual-key code, except for a number that `KeyDecoder` has yet to decode.
    pub code: u16,
    pub form: KeyForm,
}

impl From<Key> for KeyCell {
    fn from(key: Key) -> Self {
        let (code, form) = (key.0.into(), KeyForm::Name);
        Self { code, form }
    }
}

impl KeyCell {
    #[inline]
    pub fn from_number(code: u16) -> Self {
        let form = if code < 10 {
            KeyForm::Digit
        } else {
            KeyForm::Number
        };
        Self { code, form }
    }

    pub fn parse(cell: &str) -> Self {
        if let Some(narrow) = fold_width(cell) {
            return Self::parse(&narrow);
        }
        let name = match cell.trim() {
            "" if cell.starts_with(' ') => " ",
            "" => cell,
            trimmed => trimmed,
        };
        if let [letter @ (b'a'..=b'z' | b'A'..=b'Z')] = name.as_bytes() {
            let (code, form) = (letter.to_ascii_uppercase().into(), KeyForm::Character);
            return Self { code, form };
        }
        if let Some(code) = parse_integer(name) {
            return Self::from_number(code);
        }
        let key = Key::from_sided_name(name);
        let is_mouse = || {
            ["click", "mouse", "button"]
                .iter()
                .any(|word| normalize_word(name).contains(word))
        };
        let form = match key {
            Some(_) if name.chars().count() == 1 => KeyForm::Character,
            Some(_) if KeyBasis::from_key_name(name) == Some(KeyBasis::Position) => {
                KeyForm::Position
            }
            Some(_) => KeyForm::Name,
            None if is_mouse() => KeyForm::Mouse,
            None => KeyForm::Unknown,
        };
        let code = key.unwrap_or(Key::UNKNOWN).0.into();
        Self { code, form }
    }

    #[inline]
    pub fn is_number(self) -> bool {
        matches!(self.form, KeyForm::Digit | KeyForm::Number)
    }

    /// Valid once the cell is decoded.
    #[inline]
    pub fn get_key(self) -> Key {
        Key(self.code as u8)
    }
}

/// Also accepts a spreadsheet's `65.00`, `65,0` and `6.5E+01`.
pub(crate) fn parse_integer(cell: &str) -> Option<u16> {
    let number: f64 = (cell
        .parse()
        .or_else(|_| cell.trim().replace(',', ".").parse()))
    .ok()?;
    (f64::from(number as u16) == number).then_some(number as u16)
}
