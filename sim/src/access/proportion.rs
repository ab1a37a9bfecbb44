//! A count of outcomes among trials.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Proportion {
    pub count: usize,
    #[serde(rename = "of")]
    pub trial_count: usize,
}

impl Proportion {
    pub fn record_trial(&mut self, has_outcome: bool) {
        self.count += usize::from(has_outcome);
        self.trial_count += 1;
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.count += other.count;
        self.trial_count += other.trial_count;
        self
    }
}

impl std::iter::Sum for Proportion {
    fn sum<I: Iterator<Item = Self>>(proportions: I) -> Self {
        proportions.fold(Self::default(), Self::merge)
    }
}

impl fmt::Display for Proportion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let percent = 100.0 * self.count as f64 / self.trial_count.max(1) as f64;
        write!(f, "{percent:.2}% ({} of {})", self.count, self.trial_count)
    }
}
