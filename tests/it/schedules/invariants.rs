//! The invariants that every schedule must preserve.

use std::collections::{BTreeSet, HashMap};

use fed_federation::server::{Checkpoint, StepOutcome, Tensors};
use fed_federation::{Digest, FederationSettings, ModelRef};
use fed_secagg::{MIN_COHORT_SIZE, Step};

use super::app::{DELTA, LOSS, VALIDATION_METRIC, count_examples};
use super::network::get_client_id;

/// The schedules together must cover each of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    ClientCrash,
    CrashBeforeCommit,
    CrashWithinStep,
    RetriesExhausted,
    PolicyViolation,
    StepWithoutResult,
    SumUnmaskedTwice,
    SameModelAsFaultFree,
    OtherSurvivorsThanFaultFree,
}

impl Scenario {
    pub const ALL: [Self; 9] = [
        Self::ClientCrash,
        Self::CrashBeforeCommit,
        Self::CrashWithinStep,
        Self::RetriesExhausted,
        Self::PolicyViolation,
        Self::StepWithoutResult,
        Self::SumUnmaskedTwice,
        Self::SameModelAsFaultFree,
        Self::OtherSurvivorsThanFaultFree,
    ];
}

/// The indices of the clients in a sum.
type Survivors = BTreeSet<usize>;

#[derive(Default)]
pub struct InvariantChecker {
    pub covered: Vec<Scenario>,
    /// By step and client index: the sum that contained the client's update, committed or not.
    unmasked_sums: HashMap<(Step, usize), Survivors>,
    history: Vec<(Step, Survivors, Digest)>,
}

impl InvariantChecker {
    /// Checks a step's result against the last commit, and returns the clients in its sum.
    pub fn check_outcome(
        &mut self,
        settings: &FederationSettings,
        outcome: &StepOutcome,
        (checkpoint, before): &(Checkpoint, Tensors),
        after: &Tensors,
    ) -> (Step, Survivors) {
        let step = outcome.step;
        let deltas =
            (after.weights.iter().zip(&before.weights)).map(|(new, old)| f64::from(new - old));
        let sum: Vec<f64> = if step == Step::STATISTICS {
            after.population.clone()
        } else {
            deltas.collect()
        };
        let survivors: Survivors = (0..sum.len()).filter(|&index| sum[index] != 0.0).collect();
        if outcome.client_count == 0 {
            self.covered.push(Scenario::StepWithoutResult);
        } else if step == Step::VALIDATION {
            assert_eq!(
                outcome.validation.as_ref().unwrap().trained,
                VALIDATION_METRIC
            );
        }
        let expected_count = if step == Step::VALIDATION {
            0
        } else {
            outcome.client_count
        };
        assert_eq!(survivors.len(), expected_count);
        assert!(outcome.loss.is_none_or(|loss| loss == LOSS));

        let total_examples: usize = survivors.iter().copied().map(count_examples).sum();
        for &index in &survivors {
            let weight = match step {
                Step::Round(_) => count_examples(index) as f64 / total_examples as f64,
                _ => 1.0,
            };
            assert!(
                (sum[index] - DELTA * weight).abs() < 1e-3,
                "client {index} is counted twice or in part"
            );
            if settings.is_masked(step) {
                self.check_peers(step, index, select_group(checkpoint, index, &survivors));
            }
        }
        (step, survivors)
    }

    fn check_peers(&mut self, step: Step, client_index: usize, peers: Survivors) {
        assert!(
            peers.len() >= MIN_COHORT_SIZE,
            "client {client_index} is in too small a sum"
        );
        if let Some(earlier) = self
            .unmasked_sums
            .insert((step, client_index), peers.clone())
        {
            assert_eq!(earlier, peers, "two sums of {step} can be subtracted");
            self.covered.push(Scenario::SumUnmaskedTwice);
        }
    }

    pub fn check_commit(
        &mut self,
        sum: Option<(Step, Survivors)>,
        checkpoint: &Checkpoint,
        tensors: &Tensors,
    ) {
        for (digest, bytes) in checkpoint.list_blobs(tensors) {
            assert_eq!(
                digest,
                Digest::from_bytes(bytes),
                "a checkpoint references other tensors than its own"
            );
        }
        let entry = sum.map(|(step, survivors)| (step, survivors, checkpoint.model.weights));
        self.history.extend(entry);
        assert_eq!(checkpoint.completed_steps, self.history.len());
    }

    pub fn check_end(
        &self,
        settings: &FederationSettings,
        model: ModelRef,
        mut saved_models: impl Iterator<Item = ModelRef>,
    ) {
        let steps = self.history.iter().map(|(step, ..)| *step);
        assert!(
            settings.list_steps().eq(steps),
            "a step is lost or repeated"
        );
        assert!(
            saved_models.all(|saved| saved == model),
            "a client has another model"
        );
    }

    /// While the sums have the same survivors, the model is the same, bit for bit.
    pub fn compare_with(&mut self, fault_free: &Self) {
        for ((_, survivors, weights), (_, expected_survivors, expected_weights)) in
            self.history.iter().zip(&fault_free.history)
        {
            if survivors != expected_survivors {
                return self.covered.push(Scenario::OtherSurvivorsThanFaultFree);
            }
            assert_eq!(weights, expected_weights);
        }
        self.covered.push(Scenario::SameModelAsFaultFree);
    }
}

/// The `survivors` in the group of `client_index`. The statistics step unmasks one sum per group.
fn select_group(checkpoint: &Checkpoint, client_index: usize, survivors: &Survivors) -> Survivors {
    let find_group = |index: usize| {
        let client = get_client_id(index);
        checkpoint
            .groups
            .iter()
            .position(|group| group.contains(&client))
    };
    let others = survivors.iter().copied();
    others
        .filter(|&other| find_group(other) == find_group(client_index))
        .collect()
}
