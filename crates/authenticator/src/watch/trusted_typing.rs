//! Collects the typing of a stream that may adapt the profile.

use fed_keystrokes::{Press, Sample};
use serde::{Deserialize, Serialize};

const SAMPLE_LENGTH: usize = 100;
/// Trust must last for this many later presses, since it ends some presses after a takeover.
const CONFIRMATION_LENGTH: usize = 60;

/// The latest presses that were trusted.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TrustedTyping {
    presses: Vec<Press>,
}

impl TrustedTyping {
    pub fn push_step(&mut self, step: &[Press]) {
        self.presses.extend(step);
        let max_length = 2 * SAMPLE_LENGTH + CONFIRMATION_LENGTH;
        self.presses
            .drain(..self.presses.len().saturating_sub(max_length));
    }

    pub fn discard_presses(&mut self) {
        self.presses.clear();
    }

    pub fn take_sample(&mut self) -> Option<Sample> {
        (self.presses.len() >= SAMPLE_LENGTH + CONFIRMATION_LENGTH).then(|| Sample {
            presses: self.presses.drain(..SAMPLE_LENGTH).collect(),
        })
    }
}
