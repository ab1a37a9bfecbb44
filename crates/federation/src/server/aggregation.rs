//! One attempt at one step: splits the cohort into the groups that the aggregator needs, and ends
//! the attempt when each group has its result.

use fed_secagg::Step;

use super::events::{Activity, Event, Time};
use super::group_aggregation::{GroupAggregation, GroupResult};
use super::retry::handle_failed_attempt;
use super::state::{Cohort, RunState, Transition};
use super::{grouped_steps, round};
use crate::aggregator::{MIN_GROUP_COUNT, MIN_MASKED_GROUP_SIZE};
use crate::names::ClientId;
use crate::run_context::SeedDomain;

pub struct Aggregation {
    /// The earliest deadline of the groups that have no result.
    pub deadline: Time,
    /// Never empty. The groups run concurrently, each under its own attempt number.
    groups: Vec<(GroupAggregation, Option<GroupResult>)>,
}

impl Aggregation {
    /// Sends a task to each client of `cohort`.
    pub fn start_attempt(run: &mut RunState, cohort: Cohort) -> Result<Self, fed_secagg::Error> {
        let step = cohort.step;
        run.step_state
            .sampled_clients
            .extend(cohort.clients.clone());
        run.step_state.last_cohort.clone_from(&cohort.clients);
        let needs_separate_inputs = matches!(step, Step::Round(_))
            && run.get_settings().privacy.is_none()
            && run.setup.app.create_aggregator().needs_separate_inputs();
        let is_masked = run.get_settings().is_masked(step);
        let members = match needs_separate_inputs && is_masked {
            true => split_cohort(run, &cohort),
            false => vec![cohort.clients],
        };
        let groups = members.into_iter().map(|clients| {
            let group = Cohort { clients, ..cohort };
            let keeps_single_updates = needs_separate_inputs && !is_masked;
            Ok((
                GroupAggregation::start_attempt(run, group, keeps_single_updates)?,
                None,
            ))
        });
        let groups = groups.collect::<Result<_, fed_secagg::Error>>()?;
        Ok(Self {
            deadline: run.now,
            groups,
        })
    }

    fn iter_pending_groups(&self) -> impl Iterator<Item = &GroupAggregation> {
        (self.groups.iter()).filter_map(|(group, result)| result.is_none().then_some(group))
    }

    pub fn get_expected_upload_len(&self, client: &ClientId, attempt: u64) -> Option<usize> {
        (self.iter_pending_groups())
            .find_map(|group| group.get_expected_upload_len(client, attempt))
    }

    pub fn handle_event(&mut self, run: &mut RunState, event: &Event) {
        for (group, _) in self
            .groups
            .iter_mut()
            .filter(|(_, result)| result.is_none())
        {
            group.handle_event(run, event);
        }
    }

    pub fn advance_phase(&mut self, run: &mut RunState) -> Option<Transition> {
        for (group, result) in self
            .groups
            .iter_mut()
            .filter(|(_, result)| result.is_none())
        {
            *result = group.advance_phase(run);
        }
        if let Some(deadline) = self.iter_pending_groups().map(|group| group.deadline).min() {
            self.deadline = deadline;
            return None;
        }
        let result = self.merge_results()?;
        let (group, _) = self.groups.first()?;
        let (step, norm_bound) = (group.task.step, group.encoding.get_norm_bound());
        Some(match (step, result) {
            (_, GroupResult::Failed(reason)) => handle_failed_attempt(run, step, reason),
            (_, GroupResult::OverBudget(error)) => run.fail_step(step, &error),
            (Step::Round(_), GroupResult::Sums(sums)) => {
                round::finish_round(run, step, sums, norm_bound)
            }
            (Step::Round(_), GroupResult::OutOfRange(error)) => run.fail_step(step, &error),
            (_, GroupResult::Sums(mut sums)) => {
                grouped_steps::add_group(run, &group.task, sums.pop()?, norm_bound)
            }
            (_, GroupResult::OutOfRange(error)) => grouped_steps::skip_group(run, step, &error),
        })
    }

    /// The sums of all groups that have one or, if over a third have none, the last failure.
    fn merge_results(&mut self) -> Option<GroupResult> {
        let group_count = self.groups.len();
        let (mut sums, mut failures) = (Vec::new(), Vec::new());
        for result in self
            .groups
            .iter_mut()
            .filter_map(|(_, result)| result.take())
        {
            match result {
                GroupResult::Sums(group_sums) => sums.extend(group_sums),
                failure => failures.push(failure),
            }
        }
        let failure_count = failures.len();
        if failure_count > group_count / 3 {
            return failures.pop();
        }
        if failure_count > 0 {
            tracing::warn!(
                event = "group_skipped",
                "the round continues without {failure_count} of its {group_count} groups"
            );
        }
        Some(GroupResult::Sums(sums))
    }

    /// That of the first group that has no result.
    pub fn get_activity(&self) -> Activity {
        let group = self
            .iter_pending_groups()
            .next()
            .unwrap_or(&self.groups[0].0);
        Activity {
            cohort_size: self
                .groups
                .iter()
                .map(|(group, _)| group.task.cohort.len())
                .sum(),
            ..group.get_activity()
        }
    }
}

/// As many groups of at least [`MIN_MASKED_GROUP_SIZE`] as `cohort` has, each sorted by name.
/// Membership does not follow the names, which an attacker may be able to choose.
fn split_cohort(run: &RunState, cohort: &Cohort) -> Vec<Vec<ClientId>> {
    let domain = SeedDomain::Sampling {
        attempt: u32::MAX,
        secret: run.checkpoint.sampling_secret.unwrap_or_default(),
    };
    let mut clients = cohort.clients.clone();
    clients.sort_by_cached_key(|client| run.setup.context.derive_seed(domain, cohort.step, client));
    let (client_count, group_count) = (
        clients.len(),
        (clients.len() / MIN_MASKED_GROUP_SIZE).max(1),
    );
    if group_count < MIN_GROUP_COUNT {
        tracing::warn!(
            event = "too_few_groups",
            "a masked cohort of {client_count} clients makes {group_count} groups, and the aggregator needs {MIN_GROUP_COUNT} to exclude one"
        );
    }
    let mut groups = vec![Vec::new(); group_count];
    for (index, client) in clients.into_iter().enumerate() {
        groups[index % group_count].push(client);
    }
    groups.iter_mut().for_each(|group| group.sort());
    groups
}
