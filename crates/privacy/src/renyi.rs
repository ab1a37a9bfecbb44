//! Rényi differential privacy of a Gaussian mechanism on a sample drawn without replacement.
//!
//! The bound is Theorem 27 of Wang, Balle and Kasiviswanathan (2019), "Subsampled Rényi
//! Differential Privacy and Analytical Moments Accountant". All arithmetic is on logarithms.

use std::f64::consts::{LN_2, TAU};
use std::sync::LazyLock;

const MAX_ORDER: usize = 1024;
/// Above this order, the theorem's more expensive term does not tighten the bound.
const MAX_TIGHT_ORDER: usize = 256;

/// The RDP orders: those of dp-accounting, so that results are comparable.
pub(crate) fn iter_orders() -> impl Iterator<Item = f64> {
    let tenths = (11..110).map(|tenths| f64::from(tenths) / 10.0);
    tenths.chain((11..64).chain([128, 256, 512, 1024]).map(f64::from))
}

/// The RDP at each order, when the noise's standard deviation is `multiplier` times the
/// sensitivity.
pub(crate) fn compute_rdp(sampling_rate: f64, multiplier: f64) -> Vec<f64> {
    let rdp_slope = 0.5 / (multiplier * multiplier);
    if sampling_rate >= 1.0 {
        return iter_orders().map(|order| order * rdp_slope).collect();
    }
    let terms = compute_log_terms(sampling_rate, rdp_slope);
    let moment = |order: f64| {
        let order = order as usize;
        let tight = (2..=order).map(|j| compute_log_binomial(order, j) + terms[j]);
        let loose = (2..=order).map(|j| {
            compute_log_binomial(order, j) + compute_loose_term(sampling_rate, rdp_slope, j)
        });
        if order <= MAX_TIGHT_ORDER {
            compute_log_sum_exp(tight.chain([0.0]))
        } else {
            compute_log_sum_exp(tight.take(1).chain(loose.skip(1)).chain([0.0]))
        }
    };
    // The log moment is convex in the order, so a chord bounds it between whole orders.
    let interpolate = |order: f64| match order.fract() {
        0.0 => moment(order),
        part => (1.0 - part) * moment(order.floor()) + part * moment(order.ceil()),
    };
    iter_orders()
        .map(|order| interpolate(order) / (order - 1.0))
        .collect()
}

/// The smallest epsilon that the divergences give at `delta`, by Proposition 12 of Canonne, Kamath
/// and Steinke (2020).
pub(crate) fn compute_epsilon(divergences: &[f64], delta: f64) -> f64 {
    let at_order = |(order, divergence): (f64, &f64)| {
        // So small a divergence bounds the total variation by delta itself.
        if -(-divergence).exp_m1() < delta * delta {
            return 0.0;
        }
        divergence + (-1.0 / order).ln_1p() - (delta * order).ln() / (order - 1.0)
    };
    let epsilons = iter_orders().zip(divergences).map(at_order);
    epsilons.fold(f64::INFINITY, f64::min).max(0.0)
}

/// The theorem's `j`th term, without its binomial coefficient, for each `j` up to the tight orders.
fn compute_log_terms(sampling_rate: f64, rdp_slope: f64) -> Vec<f64> {
    let loose = (0..=MAX_TIGHT_ORDER).map(|j| compute_loose_term(sampling_rate, rdp_slope, j));
    // For a multiplier below 1, the loose term is always the smaller.
    if rdp_slope > 0.5 {
        return loose.collect();
    }
    let even = compute_log_central_moments(rdp_slope);
    let smaller = |(j, loose): (usize, f64)| {
        let tight = 2.0 * LN_2 + (even[j / 2] + even[j.div_ceil(2)]) / 2.0;
        loose.min(j as f64 * sampling_rate.ln() + tight)
    };
    loose.enumerate().map(smaller).collect()
}

fn compute_loose_term(sampling_rate: f64, rdp_slope: f64, j: usize) -> f64 {
    j as f64 * sampling_rate.ln() + LN_2 + compute_log_raw_moment(j, rdp_slope)
}

/// A moment of the likelihood ratio of two Gaussians whose means differ by the sensitivity.
fn compute_log_raw_moment(power: usize, rdp_slope: f64) -> f64 {
    (power * power.saturating_sub(1)) as f64 * rdp_slope
}

/// The same ratio's even moments about one, from the zeroth. Their binomial expansions cancel
/// catastrophically, so they are integrated over the Gaussian instead: on so smooth an integrand
/// the trapezoid rule is exact to rounding.
fn compute_log_central_moments(rdp_slope: f64) -> Vec<f64> {
    const STEP: f64 = 0.5;
    const TAIL: f64 = 25.0;
    let distance = (2.0 * rdp_slope).sqrt();
    let steps = (MAX_TIGHT_ORDER as f64 * distance + 2.0 * TAIL) / STEP;
    let node = |step: usize| {
        let z = step as f64 * STEP - TAIL;
        let log_weight = (STEP / TAU.sqrt()).ln() - z * z / 2.0;
        let from_one = (distance * z - rdp_slope).exp_m1().abs();
        (log_weight, from_one.max(f64::MIN_POSITIVE).ln())
    };
    let nodes: Vec<_> = (0..=steps as usize).map(node).collect();
    let moment = |power| compute_log_sum_exp(nodes.iter().map(|(w, log)| w + power as f64 * log));
    (0..=MAX_TIGHT_ORDER).step_by(2).map(moment).collect()
}

static LOG_FACTORIALS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let mut total = 0.0;
    let next = |n: usize| {
        total += (n.max(1) as f64).ln();
        total
    };
    (0..=MAX_ORDER).map(next).collect()
});

fn compute_log_binomial(n: usize, k: usize) -> f64 {
    let factorials = &*LOG_FACTORIALS;
    factorials[n] - factorials[k] - factorials[n - k]
}

fn compute_log_sum_exp(logs: impl Iterator<Item = f64>) -> f64 {
    logs.fold(f64::NEG_INFINITY, |total, log| {
        total.max(log) + (-(total - log).abs()).exp().ln_1p()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epsilon_agrees_with_dp_accounting() {
        let rows: Vec<[f64; 7]> =
            serde_json::from_str(include_str!("../reference/epsilons.json")).unwrap();
        let compute_relative_error = |&[
            multiplier,
            cohort,
            population,
            rounds,
            unsampled,
            delta,
            expected,
        ]: &[f64; 7]| {
            let sampled = compute_rdp(cohort / population, multiplier);
            let both = sampled.into_iter().zip(compute_rdp(1.0, multiplier));
            let total: Vec<_> = both.map(|(a, b)| rounds * a + unsampled * b).collect();
            (compute_epsilon(&total, delta) / expected - 1.0).abs()
        };
        let max_relative_error = rows
            .iter()
            .map(compute_relative_error)
            .max_by(f64::total_cmp)
            .unwrap();
        assert!(max_relative_error < 1e-6, "{max_relative_error}");
    }
}
