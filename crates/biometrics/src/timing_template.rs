//! The template that the timing head reads.

/// Sums of keystroke features by slot: all keystrokes, each key, and each bucket of key pairs. It is
/// additive, so it can be updated without the typing that it was built from.
#[derive(Clone, Debug, PartialEq)]
pub struct TimingTemplate {
    /// A row per slot.
    pub sums: Vec<f32>,
    /// The number of keystrokes in each slot. The first slot has all of them.
    pub counts: Vec<f32>,
}

impl TimingTemplate {
    /// Multiplies this template's weight by `decay`, and adds `other`.
    pub fn merge_template(&mut self, other: &Self, decay: f32) {
        let values = self.sums.iter_mut().chain(&mut self.counts);
        for (value, addend) in values.zip(other.sums.iter().chain(&other.counts)) {
            *value = decay * *value + addend;
        }
    }
}
