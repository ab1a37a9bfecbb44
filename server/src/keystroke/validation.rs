//! Decides from the clients' error rates which model is published.

use fed_application::ErrorRates;
use fed_federation::server::{PublishedModel, Validation};
use serde_json::json;

// A model with the same equal error rate may trade one kind of error for the other. Either rate may
// double and rise by the first amount more, up to a rise of the second amount.
const MIN_RATE_TOLERANCE: f64 = 0.015;
const MAX_RATE_TOLERANCE: f64 = 0.10;

/// About how many independent trials one client's correlated samples are worth.
const TRIALS_PER_CLIENT: f64 = 5.0;

pub fn compare_models(
    initial: &ErrorRates,
    trained: &ErrorRates,
    client_count: usize,
) -> Validation {
    let reason = find_regression(initial, trained, client_count);
    Validation {
        client_count,
        initial: json!(initial),
        trained: json!(trained),
        published: match reason {
            Some(_) => PublishedModel::Initial,
            None => PublishedModel::Final,
        },
        reason,
    }
}

/// Describes the first rate in which `trained` is worse than `initial`.
fn find_regression(
    initial: &ErrorRates,
    trained: &ErrorRates,
    client_count: usize,
) -> Option<String> {
    // Equally good models differ by sampling error. A few clients must not excuse a large rise.
    let standard_error = (initial.eer / (TRIALS_PER_CLIENT * client_count as f64)).sqrt();
    let eer_limit = initial.eer + (2.0 * standard_error).min(initial.eer / 2.0);
    let compute_limit = |rate: f64| rate + (rate + MIN_RATE_TOLERANCE).min(MAX_RATE_TOLERANCE);
    let (accepts, rejects) = (initial.false_accepts, initial.false_rejects);
    let measures = [
        ("equal error rate", initial.eer, trained.eer, eer_limit),
        (
            "false accept rate",
            accepts,
            trained.false_accepts,
            compute_limit(accepts),
        ),
        (
            "false reject rate",
            rejects,
            trained.false_rejects,
            compute_limit(rejects),
        ),
    ];
    let (name, before, after, _) =
        (measures.into_iter()).find(|(_, _, after, limit)| after > limit)?;
    Some(format!(
        "the final model is worse: its {name} is {:.2}%, and the initial model's is {:.2}%",
        after * 100.0,
        before * 100.0
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_in_any_rate_is_a_regression() {
        let to_rates = |[false_accepts, false_rejects, eer]: [f64; 3]| ErrorRates {
            false_accepts,
            false_rejects,
            eer,
        };
        let initial = to_rates([0.02, 0.12, 0.05]);
        for (trained, expected) in [
            ([0.02, 0.12, 0.05], None),
            ([0.01, 0.18, 0.04], None),
            ([0.01, 0.10, 0.052], None),
            ([0.01, 0.10, 0.06], Some("equal error rate")),
            ([0.37, 0.00, 0.04], Some("false accept rate")),
            ([0.00, 0.23, 0.04], Some("false reject rate")),
        ] {
            let reason = find_regression(&initial, &to_rates(trained), 1000);
            assert_eq!(reason.is_some(), expected.is_some(), "{trained:?}");
            assert!(
                reason
                    .unwrap_or_default()
                    .contains(expected.unwrap_or_default())
            );
        }
    }
}
