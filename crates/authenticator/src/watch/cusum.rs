//! The sequential test of continuous authentication: a one-sided CUSUM of evidence against the
//! enrolled user, and a budget for keys that give no evidence.

use serde::{Deserialize, Serialize};

/// The increment of a forged window.
const FORGERY_INCREMENT: f32 = 8.3;
const LOCK_THRESHOLD: f32 = 42.0;
/// This many text keys lock if they are not scored and no trusted typing refills the budget.
const KEY_BUDGET: usize = 350;
/// What one trusted window returns to the budget.
const REFILL_KEY_COUNT: usize = 50;
/// The latest window's weight in the exponential moving average of the margin.
const MARGIN_SMOOTHING: f32 = 0.125;
/// The latest window's weight in the exponential moving average of the genuine support.
const SUPPORT_SMOOTHING: f32 = 1.0 / 32.0;
/// The maximum trust in [`State::Unsure`].
const MAX_UNSURE_TRUST: f32 = 0.5;

/// The parameters that depend on how the support is computed.
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    /// Bounds one step's increment, so that an outlier cannot lock.
    pub max_increment: f32,
    /// The reference value is 0 until the mean genuine support exceeds this. It then rises by
    /// `reference_slope`, so that an impostor whose support is near 0 is a detectable change too.
    pub base_support: f32,
    pub reference_slope: f32,
    pub max_reference: f32,
    /// Keys that are scored use the budget too while the mean margin is below this.
    pub min_free_margin: f32,
    /// The least margin of a window that grants trust. Keeping trust needs only the mean margin.
    pub min_grant_margin: f32,
    /// A window this far below the stream's typical margin is not trusted. A takeover shows in that
    /// drop before the margin is negative.
    pub max_margin_drop: f32,
}

impl Default for Parameters {
    /// For the support of a window's embedding, which is all that a model without a timing head has.
    fn default() -> Self {
        Self {
            max_increment: 8.3,
            base_support: 4.5,
            reference_slope: 1.75,
            max_reference: 3.0,
            min_free_margin: -0.75,
            min_grant_margin: 0.0,
            max_margin_drop: f32::INFINITY,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Trusted,
    #[default]
    Unsure,
    Locked,
}

/// The result of evaluating one window.
#[derive(Clone, Copy)]
pub(crate) enum Evidence {
    Scored {
        /// Positive for the genuine hypothesis, and negative for the impostor hypothesis.
        support: f32,
        /// The reliability of `support`, up to 1.
        weight: f32,
        /// Zero or more if the window is good enough for trust.
        margin: f32,
    },
    /// The window fits the enrolled user better when it is sped up. It never grants trust.
    Slower { support: f32 },
    /// Machine-regular or replayed.
    Forged,
    /// The keys cannot be scored.
    Unscored,
    /// A short correction or the like, which leaves the state unchanged.
    Interruption,
    /// Ends trust, and changes neither the sum nor the budget.
    Neutral,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CusumTest {
    #[serde(skip)]
    pub parameters: Parameters,
    /// Never negative, so that earlier genuine typing cannot delay a lock.
    cumulative_sum: f32,
    /// The moving average of support minus `base_support`, over windows that leave the sum at 0.
    excess_support: f32,
    /// A moving average. It ends the trust of an impostor whom `verify` rejects.
    mean_margin: f32,
    /// A slower moving average, which starts as the mean of the scored windows.
    typical_margin: f32,
    scored_window_count: f32,
    /// How much of [`KEY_BUDGET`] is used.
    spent_key_count: usize,
    state: State,
}

impl CusumTest {
    /// `text_key_count` is how many new text keys `evidence` is about.
    pub fn add_evidence(&mut self, evidence: Evidence, text_key_count: usize) {
        if self.state == State::Locked {
            return;
        }
        let Parameters {
            max_increment,
            base_support,
            reference_slope,
            max_reference,
            min_free_margin,
            min_grant_margin,
            max_margin_drop,
        } = self.parameters;
        let (increment, may_trust) = match evidence {
            Evidence::Scored {
                support,
                weight,
                margin,
            } => {
                self.mean_margin += MARGIN_SMOOTHING * (margin.clamp(-1.0, 1.0) - self.mean_margin);
                let support = support.clamp(-max_increment, max_increment);
                // Trust is granted only by a window that would pass on its own.
                let is_accepted = margin >= min_grant_margin || self.state == State::Trusted;
                let reference = (reference_slope * self.excess_support).clamp(0.0, max_reference);
                let increment = weight * (reference - support).min(max_increment);
                if self.cumulative_sum + increment <= 0.0 {
                    self.excess_support +=
                        SUPPORT_SMOOTHING * (support - base_support - self.excess_support);
                }
                self.scored_window_count += 1.0;
                let smoothing = self.scored_window_count.recip().max(SUPPORT_SMOOTHING);
                let has_dropped = self.typical_margin - margin > max_margin_drop;
                self.typical_margin += smoothing * (margin - self.typical_margin);
                (
                    increment,
                    is_accepted && !has_dropped && self.mean_margin >= 0.0,
                )
            }
            Evidence::Slower { support } => (-support, false),
            Evidence::Forged => (FORGERY_INCREMENT, false),
            Evidence::Interruption => (0.0, self.state == State::Trusted),
            Evidence::Unscored | Evidence::Neutral => (0.0, false),
        };
        self.cumulative_sum = (self.cumulative_sum + increment).max(0.0);
        let is_trusted = may_trust && self.compute_headroom() > MAX_UNSURE_TRUST;
        self.spent_key_count = match evidence {
            Evidence::Scored { .. } if is_trusted => {
                self.spent_key_count.saturating_sub(REFILL_KEY_COUNT)
            }
            Evidence::Scored { .. } if self.mean_margin >= min_free_margin => self.spent_key_count,
            Evidence::Neutral => self.spent_key_count,
            _ => self.spent_key_count + text_key_count,
        };
        self.state = if self.cumulative_sum >= LOCK_THRESHOLD || self.spent_key_count >= KEY_BUDGET
        {
            State::Locked
        } else if is_trusted {
            State::Trusted
        } else {
            State::Unsure
        };
    }

    pub fn get_state(&self) -> State {
        self.state
    }

    /// Whether scores speak against the enrolled user, rather than being missing or briefly low.
    pub fn suspects_impostor(&self) -> bool {
        self.state == State::Locked
            || self.mean_margin < 0.0
            || self.compute_headroom() <= MAX_UNSURE_TRUST
    }

    pub fn compute_trust(&self) -> f32 {
        match self.state {
            State::Trusted => self.compute_headroom(),
            State::Unsure => {
                let budget_left = 1.0 - self.spent_key_count as f32 / KEY_BUDGET as f32;
                self.compute_headroom()
                    .min(budget_left)
                    .min(MAX_UNSURE_TRUST)
            }
            State::Locked => 0.0,
        }
    }

    fn compute_headroom(&self) -> f32 {
        1.0 - self.cumulative_sum / LOCK_THRESHOLD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENUINE: Evidence = create_evidence(8.0);
    const IMPOSTOR: Evidence = create_evidence(-2.5);

    const fn create_evidence(support: f32) -> Evidence {
        Evidence::Scored {
            support,
            weight: 1.0,
            margin: support / 8.0,
        }
    }

    fn run_test(evidence: &[(Evidence, usize)]) -> CusumTest {
        let mut test = CusumTest::default();
        for &(evidence, window_count) in evidence {
            (0..window_count).for_each(|_| test.add_evidence(evidence, 5));
        }
        test
    }

    #[test]
    fn earlier_genuine_typing_never_delays_a_lock() {
        let windows_to_lock = |trusted| {
            let locks =
                |&n: &usize| run_test(&[(GENUINE, trusted), (IMPOSTOR, n)]).state == State::Locked;
            (1..100).find(locks).unwrap()
        };
        assert!(
            [0, 1, 10, 100, 1000]
                .map(windows_to_lock)
                .is_sorted_by(|a, b| a >= b)
        );
    }

    #[test]
    fn weak_support_locks_only_after_strong_genuine_support() {
        let get_final_state = |genuine_support| {
            let genuine = create_evidence(genuine_support);
            run_test(&[(genuine, 40), (create_evidence(0.5), 40)]).state
        };
        assert_eq!(get_final_state(8.0), State::Locked);
        assert_eq!(get_final_state(4.0), State::Trusted);
    }

    #[test]
    fn neutral_evidence_ends_trust_and_keeps_the_sum() {
        for impostor_count in 0..15 {
            let before = run_test(&[(GENUINE, 5), (IMPOSTOR, impostor_count)]);
            let later = run_test(&[
                (GENUINE, 5),
                (IMPOSTOR, impostor_count),
                (Evidence::Neutral, 50),
            ]);
            assert_ne!(later.state, State::Trusted);
            assert!(later.compute_trust() <= before.compute_trust());
            assert_eq!(later.cumulative_sum, before.cumulative_sum);
        }
    }

    #[test]
    fn only_trusted_typing_refills_the_budget() {
        let get_final_state = |between| {
            let unscored = (Evidence::Unscored, 40);
            run_test(&[unscored, (between, 20), unscored]).state
        };
        assert_eq!(get_final_state(GENUINE), State::Unsure);
        let untrusted = [
            create_evidence(-0.1),
            Evidence::Slower { support: 3.0 },
            Evidence::Interruption,
            Evidence::Neutral,
        ];
        assert_eq!(untrusted.map(get_final_state), [State::Locked; 4]);
    }

    #[test]
    fn genuine_typing_does_not_end_a_lock() {
        let test = run_test(&[(Evidence::Forged, 20), (GENUINE, 100)]);
        assert_eq!((test.state, test.compute_trust()), (State::Locked, 0.0));
    }

    #[test]
    fn a_negative_mean_margin_ends_trust_despite_positive_support() {
        let similar_impostor = Evidence::Scored {
            support: 1.0,
            weight: 1.0,
            margin: -0.3,
        };
        assert_eq!(
            run_test(&[(GENUINE, 10), (similar_impostor, 12)]).state,
            State::Unsure
        );
    }

    #[test]
    fn a_rejected_window_can_keep_trust_but_cannot_grant_it() {
        assert_eq!(run_test(&[(IMPOSTOR, 1)]).state, State::Unsure);
        assert_eq!(
            run_test(&[(GENUINE, 1), (IMPOSTOR, 1)]).state,
            State::Trusted
        );
    }
}
