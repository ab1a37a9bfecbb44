//! The name of a keyboard in a profile.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most keyboards of one profile, including the unnamed one.
pub(crate) const MAX_KEYBOARD_COUNT: usize = 8;
const MAX_NAME_LENGTH: usize = 64;

/// From 1 to 64 characters, without control characters. Names are compared as exact text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyboardName(String);

impl TryFrom<String> for KeyboardName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_too_long = name.chars().count() > MAX_NAME_LENGTH;
        if is_too_long || name.trim().is_empty() || name.contains(char::is_control) {
            return Err(format!(
                "expected a name of 1 to {MAX_NAME_LENGTH} characters, without control characters"
            ));
        }
        Ok(Self(name))
    }
}

impl FromStr for KeyboardName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for KeyboardName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
