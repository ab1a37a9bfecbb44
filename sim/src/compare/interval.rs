//! Student's t confidence interval of a mean over seeds.

use std::f64::consts::FRAC_PI_2;

use serde::Serialize;

const CONFIDENCE: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: f64,
    /// `None` for a single value, which has no variance.
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    /// The interval is clamped to `0..=max_value`. Returns `None` if `values` is empty.
    pub fn from_values(values: &[f64], max_value: f64) -> Option<Self> {
        let (degrees_of_freedom, count) = (values.len().checked_sub(1)?, values.len() as f64);
        let mean = values.iter().sum::<f64>() / count;
        let interval = (degrees_of_freedom > 0).then(|| {
            let variance = values
                .iter()
                .map(|value| (value - mean).powi(2))
                .sum::<f64>()
                / (count - 1.0);
            let radius = compute_critical_value(degrees_of_freedom) * (variance / count).sqrt();
            [(mean - radius).max(0.0), (mean + radius).min(max_value)]
        });
        Some(Self { mean, interval })
    }
}

/// The `t` with `P(|T| <= t) = CONFIDENCE`. With `t = sqrt(n) tan(angle)` for `n` degrees of
/// freedom, the angle has a density proportional to `cos(angle)^(n - 1)`.
fn compute_critical_value(degrees_of_freedom: usize) -> f64 {
    let integrate_density = |angle: f64| {
        let (sine, cosine) = angle.sin_cos();
        let (first_power, integral) = match degrees_of_freedom % 2 {
            1 => (2, angle),
            _ => (3, sine),
        };
        // The reduction formula of the integral of a cosine's power.
        (first_power..degrees_of_freedom)
            .step_by(2)
            .fold(integral, |integral, power| {
                let power = power as f64;
                (sine * cosine.powf(power - 1.0) + (power - 1.0) * integral) / power
            })
    };
    let (target, mut low, mut high) = (CONFIDENCE * integrate_density(FRAC_PI_2), 0f64, FRAC_PI_2);
    for _ in 0..f64::MANTISSA_DIGITS {
        let middle = low.midpoint(high);
        *(if integrate_density(middle) < target {
            &mut low
        } else {
            &mut high
        }) = middle;
    }
    (degrees_of_freedom as f64).sqrt() * f64::tan(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_match_the_t_table() {
        for (degrees_of_freedom, expected) in [
            (1, 12.7062),
            (2, 4.3027),
            (3, 3.1824),
            (10, 2.2281),
            (999, 1.9623),
        ] {
            let actual = compute_critical_value(degrees_of_freedom);
            assert!(
                (actual - expected).abs() < 1e-4,
                "{degrees_of_freedom}: {actual}"
            );
        }
    }

    #[test]
    fn an_interval_needs_two_values_and_stays_in_range() {
        let [low, high] = Estimate::from_values(&[0.7, 0.8, 0.9], 1.0)
            .unwrap()
            .interval
            .unwrap();
        assert!(
            (low - 0.55159).abs() < 1e-5 && high == 1.0,
            "{low} to {high}"
        );
        assert_eq!(Estimate::from_values(&[0.7], 1.0).unwrap().interval, None);
        assert_eq!(Estimate::from_values(&[], 1.0), None);
    }
}
