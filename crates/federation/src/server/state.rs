//! The state that all phases share, and how a step ends.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use fed_privacy::{Accountant, Noise, Release};
use fed_secagg::{Step, UnmaskedSum};

use super::app::ServerApp;
use super::budget;
use super::checkpoint::{Checkpoint, Tensors};
use super::events::{Actions, NoResult, StepOutcome, Time, describe_step};
use super::registry::ClientRegistry;
use super::validation::{PublishedModel, Validation};
use crate::messages::ServerMessage;
use crate::names::ClientId;
use crate::run_context::RunContext;
use crate::settings::FederationSettings;

/// What is constant while one process runs.
#[derive(Clone)]
pub struct Setup {
    pub context: RunContext,
    pub app: Arc<dyn ServerApp>,
    /// The number of clients to wait for before the first round.
    pub min_available_clients: usize,
    /// The number of values in one client's statistics.
    pub statistics_len: usize,
    /// Must differ after a restart, so that no stale message matches a new attempt.
    pub first_attempt: u64,
}

/// The phase to enter next.
pub enum Transition {
    WaitForClients,
    NextAttempt,
    ClientSampling(Cohort),
    Aggregation(Cohort),
    ModelDistribution,
    Exit,
}

/// The clients of one attempt.
#[derive(Clone)]
pub struct Cohort {
    pub step: Step,
    /// Sorted by name.
    pub clients: Vec<ClientId>,
    /// The number of clients that they were sampled from.
    pub population_size: usize,
}

pub struct RunState {
    pub setup: Setup,
    pub steps: Vec<Step>,
    pub checkpoint: Checkpoint,
    pub tensors: Tensors,
    pub registry: ClientRegistry,
    pub step_state: StepState,
    pub next_attempt: u64,
    pub failed_attempts: u64,
    pub now: Time,
    pub actions: Actions,
}

/// Progress within a step. A crash loses it, and the step restarts.
#[derive(Default)]
pub struct StepState {
    /// Failed attempts at this round, or at this group.
    pub failure_count: u32,
    /// A client declined an attempt under its privacy rules, which waiting does not change.
    pub has_policy_violation: bool,
    /// The members of every cohort of this step so far.
    pub sampled_clients: BTreeSet<ClientId>,
    pub last_cohort: Vec<ClientId>,
    /// The noise that the privacy budget has been charged for.
    pub noise: Option<Noise>,
    pub groups: GroupAccumulator,
}

/// The sum over the completed groups of the statistics or validation step.
#[derive(Default)]
pub struct GroupAccumulator {
    pub completed_groups: usize,
    pub client_count: usize,
    /// Each group's sum of statistics, with the fewest survivors that could have unmasked it.
    pub statistics: Vec<(UnmaskedSum, usize)>,
    pub metrics: Vec<f64>,
    pub norm_bound: f64,
}

/// The noise of one release, and the accountant after it is charged.
pub struct PrivacyCharge {
    pub noise: Noise,
    accountant: Accountant,
}

impl RunState {
    pub fn get_step(&self) -> Option<Step> {
        self.steps.get(self.checkpoint.completed_steps).copied()
    }

    pub fn get_settings(&self) -> &FederationSettings {
        &self.setup.context.settings
    }

    pub fn count_connected(&self) -> usize {
        self.registry.get_connected().len()
    }

    /// The fewest clients with which the current step can be attempted.
    pub fn get_min_cohort_size(&self) -> usize {
        (self.get_step()).map_or(0, |step| self.get_settings().get_min_cohort_size(step))
    }

    pub fn send_message(&mut self, client: &ClientId, message: ServerMessage) {
        self.actions.messages.push((client.clone(), message));
    }

    pub fn request_commit(&mut self) {
        self.checkpoint.members = self.registry.list_members();
        self.checkpoint.departed = self.registry.get_departed().clone();
        self.actions.should_commit = true;
    }

    /// What `release` would cost in the current step. `None` without differential privacy.
    pub fn compute_privacy_charge(
        &self,
        release: Release,
    ) -> Result<Option<PrivacyCharge>, fed_privacy::Error> {
        let Some(mut accountant) = self.checkpoint.accountant.clone() else {
            return Ok(None);
        };
        let later_steps = &self.steps[self.checkpoint.completed_steps + 1..];
        let later_releases = budget::plan_releases(
            self.get_settings(),
            later_steps,
            self.checkpoint.later_run_count,
        );
        let noise = accountant.spend_budget(release, &later_releases)?;
        Ok(Some(PrivacyCharge { noise, accountant }))
    }

    /// The charge is committed before any message that lets the sum be unmasked.
    pub fn apply_privacy_charge(&mut self, charge: Option<PrivacyCharge>) {
        if let Some(PrivacyCharge { noise, accountant }) = charge {
            self.checkpoint.accountant = Some(accountant);
            self.step_state.noise = Some(noise);
            self.request_commit();
        }
    }

    /// The summed `metrics` of `step`, as they may be published.
    pub fn add_metric_noise(&self, step: Step, metrics: &[f64]) -> Vec<f64> {
        let Some(noise) = &self.step_state.noise else {
            return metrics.into();
        };
        let gaussians = noise.build_metric_noise(&self.get_settings().get_metric_bounds(step));
        (metrics.iter().zip(gaussians))
            .map(|(metric, mut gaussian)| metric + gaussian.sample())
            .collect()
    }

    pub fn finish_step(&mut self, outcome: StepOutcome) -> Transition {
        if let Some(Validation {
            published: PublishedModel::Initial,
            ..
        }) = outcome.validation
        {
            self.checkpoint.restore_initial_model(&mut self.tensors);
        }
        self.checkpoint.completed_steps += 1;
        if let Some(Step::Round(_)) = self.get_step() {
            self.registry.clear_departed();
        }
        self.checkpoint.groups.clear();
        self.step_state = StepState::default();
        self.actions.outcome = Some(outcome);
        self.request_commit();
        Transition::NextAttempt
    }

    /// Ends a step that was attempted and has no usable sum.
    pub fn fail_step(&mut self, step: Step, reason: &dyn Display) -> Transition {
        let name = describe_step(step);
        tracing::warn!(
            event = "step_failed",
            step = name,
            "{name} has no result: {reason}"
        );
        self.finish_without_result(step, NoResult::Failed(reason.to_string()))
    }

    /// Ends a step whose sum must not be published.
    pub fn skip_step(&mut self, step: Step, reason: String) -> Transition {
        let name = describe_step(step);
        tracing::warn!(
            event = "step_skipped",
            step = name,
            "{name} is skipped: {reason}"
        );
        self.finish_without_result(step, NoResult::Skipped(reason))
    }

    fn finish_without_result(&mut self, step: Step, no_result: NoResult) -> Transition {
        let (NoResult::Skipped(cause) | NoResult::Failed(cause)) = &no_result;
        self.finish_step(StepOutcome {
            validation: (step == Step::VALIDATION).then(|| Validation::from_failure(cause)),
            no_result: Some(no_result),
            ..StepOutcome::new(step, 0)
        })
    }
}
