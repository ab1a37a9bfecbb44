//! The sums of a run, and the protocol phases of one sum.

use std::fmt;

/// Identifies one sum of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// A training round, numbered from 1.
    Round(u32),
    Auxiliary(AuxiliarySum),
}

/// A sum outside the training rounds. The application defines its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AuxiliarySum {
    First,
    Second,
}

impl Step {
    pub const STATISTICS: Self = Self::Auxiliary(AuxiliarySum::First);
    pub const VALIDATION: Self = Self::Auxiliary(AuxiliarySum::Second);
}

/// This text is hashed into the keys and the client order: a change needs a new protocol version.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Round(round) => write!(f, "round {round}"),
            Self::Auxiliary(AuxiliarySum::First) => f.write_str("the closing statistics"),
            Self::Auxiliary(AuxiliarySum::Second) => f.write_str("the closing totals"),
        }
    }
}

/// The four phases of Bonawitz et al., in order. Each client sends one message in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    AdvertiseKeys,
    ShareKeys,
    /// Masked input collection.
    Upload,
    Unmasking,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AdvertiseKeys => "keys",
            Self::ShareKeys => "shares",
            Self::Upload => "upload",
            Self::Unmasking => "reveal",
        })
    }
}
