//! Chooses the decision threshold from a target false accept rate (FAR), and applies it.
//!
//! `verify`, `identify`, `watch` and a federation's validation all decide here. The comparator
//! normalises each score for the enrolled user and the sample lengths, so one threshold serves all.

use std::fmt;
use std::str::FromStr;

/// The target false accept rate: the fraction of impostor samples that may be accepted, where
/// impostors use the enrolled user's equipment. Parse one from text such as `"0.001"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Far(f64);

impl Default for Far {
    fn default() -> Self {
        Far(0.01)
    }
}

impl Far {
    /// Returns `None` unless `rate` is above 0 and at most 0.5.
    pub fn new(rate: f64) -> Option<Far> {
        (rate > 0.0 && rate <= 0.5).then_some(Far(rate))
    }

    pub fn get_rate(self) -> f64 {
        self.0
    }

    /// Whether `margin`, a [`ComparisonScore::margin`](crate::ComparisonScore::margin), reaches the threshold.
    pub fn accepts(self, margin: f32) -> bool {
        f64::from(margin) >= self.compute_threshold()
    }

    /// The threshold, in standard deviations of impostor scores. It is 0 at the default rate.
    fn compute_threshold(self) -> f64 {
        // The upper quantile of a normal distribution, up to an additive constant.
        let approximate_quantile = |Far(rate)| (-2.0 * f64::ln(rate)).sqrt();
        approximate_quantile(self) - approximate_quantile(Far::default())
    }
}

impl FromStr for Far {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let far = text.parse().ok().and_then(Far::new);
        far.ok_or("expected a fraction above 0 and at most 0.5, such as 0.01 for 1%")
    }
}

impl fmt::Display for Far {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
