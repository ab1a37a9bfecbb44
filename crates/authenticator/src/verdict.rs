//! The result of verification, and the reasons for rejecting a sample without a score.

use std::fmt;
use std::ops::Range;

use fed_biometrics::{Far, Flaw};
use serde::Serialize;

/// Why a sample is rejected, or a window is not trusted, at any threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Flaw(#[from] Flaw),
    #[error("a replay of typing that is already enrolled")]
    Replay,
    #[error("a replay of typing that was submitted before")]
    Resubmitted,
    #[error("not the enrolled phrase, or typed with a correction")]
    OtherPhrase,
    #[error("a replay of earlier typing in the same sample or stream")]
    Loop,
    #[error("slower than the enrolled typing")]
    Slower,
    #[error("an input event cannot be parsed")]
    InvalidEvent,
    #[error("no typing was scored within the trust timeout")]
    Timeout,
}

impl Refusal {
    /// Whether the cause is the capture device, independently of the text.
    pub(crate) fn is_device_fault(self) -> bool {
        matches!(
            self,
            Self::Flaw(
                Flaw::InputMethod
                    | Flaw::Untimed
                    | Flaw::CoarseClock { .. }
                    | Flaw::Mechanical
                    | Flaw::HoldOutOfRange { .. }
            )
        )
    }
}

/// Consecutive presses of a sample. The first press of the sample is key 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct KeyRange {
    pub first_key: usize,
    pub last_key: usize,
}

impl fmt::Display for KeyRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "keys {} to {}", self.first_key, self.last_key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub accepted: bool,
    /// The similarity to the enrolled user. The default threshold is 0.
    pub score: Result<f32, Refusal>,
    /// The lowest-scoring segment of a long sample, if it is below the threshold.
    pub mismatch: Option<KeyRange>,
}

impl Verdict {
    /// The JSON score of an unscored sample. Not null, which some languages order above negative numbers.
    pub const NO_SCORE: f32 = -1000.0;

    /// The score is the minimum of `mean_margin` and the margins of `segments`, which include
    /// their allowances, so that genuine keys cannot compensate for an impostor's.
    pub(crate) fn from_margins(
        mean_margin: f32,
        segments: impl IntoIterator<Item = (Range<usize>, f32)>,
        far: Far,
    ) -> Self {
        let (mut score, mut mismatch) = (mean_margin, None);
        if let Some((range, margin)) = segments.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
            if margin < score {
                score = margin;
            }
            mismatch = (!far.accepts(margin)).then_some(KeyRange {
                first_key: range.start + 1,
                last_key: range.end,
            });
        }
        Self {
            accepted: far.accepts(score),
            score: Ok(score),
            mismatch,
        }
    }

    pub fn from_refusal(refusal: Refusal) -> Self {
        Self {
            accepted: false,
            score: Err(refusal),
            mismatch: None,
        }
    }
}
