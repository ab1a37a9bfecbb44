//! The key column: whether `8` is Backspace or a digit, and which code set its numbers are from.

use fed_keystrokes::{Key, KeyBasis, KeyCodeSet};

use crate::diagnostics::Diagnostics;
use crate::options::ReadOptions;
use crate::parsed_file::ParseError;
use crate::records::key_cell::KeyForm;
use crate::records::record::{Declaration, Record};

/// Virtual-key codes that no keyboard sends, but that are common letters in every other code set.
const UNASSIGNED_CODES: [usize; 15] = [3, 7, 11, 14, 15, 21, 22, 23, 24, 25, 26, 28, 29, 30, 31];
/// Below this many numbers, a run of keypad or function keys is no sign of ASCII.
const MIN_ASCII_COUNT: usize = 30;

/// Turns a file's numbers into virtual-key codes.
pub(crate) struct KeyDecoder {
    code_set: KeyCodeSet,
    are_digits_codes: bool,
    /// Windows gives mouse buttons virtual-key codes too.
    drops_mouse_codes: bool,
    cache: [Option<Key>; 256],
    pub basis: Option<KeyBasis>,
}

impl KeyDecoder {
    /// Decides by `records`, the start of a file, what neither its format nor `--key-codes` states.
    pub fn infer<'a>(
        records: impl Iterator<Item = &'a Record>,
        declaration: &Declaration,
        options: &ReadOptions,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, ParseError> {
        let stated = options.key_codes.or(declaration.key_codes);
        let mut decoder = Self {
            code_set: stated.unwrap_or(KeyCodeSet::VirtualKey),
            are_digits_codes: true,
            drops_mouse_codes: false,
            cache: [None; 256],
            basis: stated.map(KeyCodeSet::get_basis),
        };
        if declaration.key_codes.is_some() {
            return Ok(decoder);
        }
        let (mut form_counts, mut code_counts) = ([0_usize; 7], [0_usize; 256]);
        let mut named_letter_count = 0;
        for Record { key, .. } in records {
            form_counts[key.form as usize] += 1;
            match code_counts.get_mut(usize::from(key.code)) {
                Some(count) if key.is_number() => *count += 1,
                _ => {
                    named_letter_count += usize::from(!key.is_number() && key.get_key().is_letter())
                }
            }
        }
        let [
            digit_count,
            number_count,
            character_count,
            position_count,
            ..,
        ] = form_counts;
        let is_numeric = stated.is_some() || declaration.is_code_column || number_count > 0;
        decoder.are_digits_codes = number_count >= character_count && is_numeric;
        let code_count = number_count + digit_count * usize::from(decoder.are_digits_codes);
        if stated.is_none() && decoder.are_digits_codes {
            let unassigned_count: usize = UNASSIGNED_CODES.iter().map(|&c| code_counts[c]).sum();
            if unassigned_count >= 2 && unassigned_count * 8 > code_count {
                let problem = "the keys' numbers are not virtual-key codes, but perhaps scan codes; \
                               add --key-codes scan, evdev, macos, x11 or usb, or name a column of \
                               key names with --column key=COLUMN";
                return Err(ParseError::Fatal(problem.into()));
            }
            // As virtual-key codes, j to z would be keypad operators and function keys.
            let lower_case_count: usize = code_counts[106..=122].iter().sum();
            if number_count >= MIN_ASCII_COUNT && lower_case_count * 8 > number_count {
                decoder.code_set = KeyCodeSet::Ascii;
                diagnostics.inferred.insert("keys as ASCII codes".into());
            }
        }
        decoder.drops_mouse_codes = decoder.code_set.get_basis() == KeyBasis::Character;
        decoder.basis = match named_letter_count {
            _ if code_count > named_letter_count => Some(decoder.code_set.get_basis()),
            0 => None,
            _ if position_count * 2 > named_letter_count => Some(KeyBasis::Position),
            _ => Some(KeyBasis::Character),
        };
        Ok(decoder)
    }

    /// Returns the number of mouse events that it removed.
    pub fn decode_keys(&mut self, records: &mut Vec<Record>) -> usize {
        let initial_count = records.len();
        records.retain_mut(|Record { key, .. }| {
            let decoded = match (key.form, key.code) {
                (KeyForm::Digit, digit) if !self.are_digits_codes => Key(b'0' + digit as u8),
                (KeyForm::Digit, 1 | 2 | 4..=6) if self.drops_mouse_codes => return false,
                (KeyForm::Digit | KeyForm::Number, code) => self.decode_number(code),
                _ => return true,
            };
            key.code = decoded.0.into();
            true
        });
        initial_count - records.len()
    }

    #[inline]
    fn decode_number(&mut self, code: u16) -> Key {
        match self.cache.get_mut(usize::from(code)) {
            Some(cached) => *cached.get_or_insert_with(|| self.code_set.decode_key(code)),
            None => self.code_set.decode_key(code),
        }
    }
}
