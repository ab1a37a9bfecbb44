//! One key press, and a sample of them.

use std::fmt;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use crate::Key;

/// Whole milliseconds, at most [`Millis::MAX`].
// Stored plus one, so that `Option<Millis>` is two bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u16", into = "u16")]
pub struct Millis(NonZeroU16);

impl TryFrom<u16> for Millis {
    type Error = &'static str;

    fn try_from(ms: u16) -> Result<Self, Self::Error> {
        Self::new(ms.into()).ok_or("a time exceeds Millis::MAX")
    }
}

impl From<Millis> for u16 {
    fn from(time: Millis) -> Self {
        time.get()
    }
}

impl fmt::Debug for Millis {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ms", self.get())
    }
}

impl Millis {
    /// A longer time is a pause, and is stored as unknown.
    pub const MAX: Millis = Millis::from_integer(1500);

    const fn from_integer(ms: u16) -> Self {
        Self(NonZeroU16::MIN.saturating_add(ms))
    }

    /// Rounds to whole milliseconds. A negative time or a pause is unknown.
    pub fn new(ms: f64) -> Option<Self> {
        (0.0..f64::from(Self::MAX.get()) + 0.5)
            .contains(&ms)
            .then_some(Self::from_integer((ms + 0.5) as u16))
    }

    pub const fn get(self) -> u16 {
        self.0.get() - 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Press {
    pub key: Key,
    /// From this key going down to its coming up.
    pub hold: Option<Millis>,
    /// From the previous key going down to this one going down.
    pub flight: Option<Millis>,
}

impl Press {
    /// Code, hold and flight as LSIA writes them: an unknown time is -1.
    pub fn to_row(self) -> (u8, i32, i32) {
        let encode_time = |time: Option<Millis>| time.map_or(-1, |ms| i32::from(ms.get()));
        (self.key.0, encode_time(self.hold), encode_time(self.flight))
    }
}

/// Consecutive presses of one user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub presses: Vec<Press>,
}
