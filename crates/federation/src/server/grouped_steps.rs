//! The two sums over all clients that end a run: the population statistics, then validation. Each
//! is taken in groups, because a client's cost grows with the size of its group.

use std::fmt::Display;

use fed_secagg::{MIN_COHORT_SIZE, Step, UnmaskedSum, compute_quorum};

use super::app::GroupSum;
use super::budget;
use super::events::{StepOutcome, describe_step};
use super::state::{Cohort, GroupAccumulator, RunState, Transition};
use crate::digest::Digest;
use crate::messages::Task;
use crate::names::ClientId;

/// Charges the privacy budget for `step`, or returns why it is skipped. No client is in two
/// groups, so one charge covers them all.
fn authorize_step(run: &mut RunState, step: Step) -> Result<(), String> {
    let client_count = run.registry.list_eligible_members(step).len();
    if step == Step::STATISTICS {
        check_statistics_clients(run, client_count)?;
    }
    let settings = run.get_settings();
    let charge = run.compute_privacy_charge(budget::plan_release(settings, step));
    let charge = charge.map_err(|error| error.to_string())?;
    if let Some(charge) = &charge {
        let required =
            budget::count_required_clients(settings, &*run.setup.app, step, &charge.noise);
        if client_count < required {
            return Err(format!(
                "the noise of differential privacy would dominate a sum over {client_count} \
                 clients; this budget needs {required}"
            ));
        }
    }
    run.apply_privacy_charge(charge);
    Ok(())
}

fn check_statistics_clients(run: &RunState, client_count: usize) -> Result<(), String> {
    let minimum = run.setup.app.count_clients_for_statistics(0.0);
    if client_count < minimum {
        return Err(format!(
            "statistics over {client_count} clients would describe individuals; they need {minimum}"
        ));
    }
    Ok(())
}

pub fn select_next_group(run: &mut RunState, step: Step) -> Transition {
    let group_index = run.step_state.groups.completed_groups;
    if group_index == 0
        && run.step_state.noise.is_none()
        && let Err(reason) = authorize_step(run, step)
    {
        return run.skip_step(step, reason);
    }
    if run.checkpoint.groups.is_empty() {
        let members = run.registry.list_eligible_members(step);
        if members.is_empty() {
            return run.skip_step(step, "no eligible client remains".into());
        }
        let mut max_group_size = run.get_settings().max_group_size;
        if step == Step::STATISTICS && run.step_state.noise.is_none() {
            let group_count = run.setup.app.count_min_statistics_groups(members.len());
            max_group_size = max_group_size.min(members.len().div_ceil(group_count.max(1)));
        }
        run.checkpoint.groups = partition_evenly(&members, max_group_size);
        run.request_commit();
    }
    let mut clients = run.checkpoint.groups[group_index].clone();
    clients.retain(|client| run.registry.is_eligible(client, step));
    if clients.len() < MIN_COHORT_SIZE {
        return skip_group(run, step, &"too few of its clients remain to mask a sum");
    }
    Transition::ClientSampling(Cohort {
        step,
        population_size: clients.len(),
        clients,
    })
}

fn partition_evenly(members: &[ClientId], max_group_size: usize) -> Vec<Vec<ClientId>> {
    let group_count = members.len().div_ceil(max_group_size);
    let get_start = |group_index: usize| group_index * members.len() / group_count;
    (0..group_count)
        .map(|index| members[get_start(index)..get_start(index + 1)].into())
        .collect()
}

pub fn add_group(run: &mut RunState, task: &Task, sum: UnmaskedSum, norm_bound: f64) -> Transition {
    let groups = &mut run.step_state.groups;
    groups.metrics.resize(sum.get_metrics().len(), 0.0);
    for (total, value) in groups.metrics.iter_mut().zip(sum.get_metrics()) {
        *total += value;
    }
    groups.client_count += sum.get_client_count();
    groups.norm_bound = groups.norm_bound.max(norm_bound);
    if task.step == Step::STATISTICS {
        groups
            .statistics
            .push((sum, compute_quorum(task.cohort.len())));
    }
    finish_group(run, task.step)
}

/// Whether skipping the current group would fail the whole step, for a cause that may be transient.
pub fn is_worth_resuming(run: &RunState) -> bool {
    let groups = &run.step_state.groups;
    let is_last_group = groups.completed_groups + 1 == run.checkpoint.groups.len();
    !run.step_state.has_policy_violation && groups.client_count == 0 && is_last_group
}

pub fn skip_group(run: &mut RunState, step: Step, reason: &dyn Display) -> Transition {
    let (name, group_count) = (describe_step(step), run.checkpoint.groups.len());
    let group = run.step_state.groups.completed_groups + 1;
    tracing::warn!(
        event = "group_skipped",
        step = name,
        "{name} continues without group {group} of {group_count}: {reason}"
    );
    finish_group(run, step)
}

fn finish_group(run: &mut RunState, step: Step) -> Transition {
    run.step_state.failure_count = 0;
    run.step_state.groups.completed_groups += 1;
    if run.step_state.groups.completed_groups < run.checkpoint.groups.len() {
        return Transition::NextAttempt;
    }
    let mut groups = std::mem::take(&mut run.step_state.groups);
    if run.step_state.noise.is_none() {
        remove_outlier_groups(run, &mut groups);
    }
    let client_count = groups.client_count;
    if client_count == 0 {
        return run.fail_step(step, &"no group's sum could be unmasked");
    }
    let mut outcome = StepOutcome::new(step, client_count);
    if step == Step::VALIDATION {
        let metrics = run.add_metric_noise(step, &groups.metrics);
        outcome.validation = Some(run.setup.app.judge_validation(&metrics, client_count));
    } else if let Err(reason) = check_statistics_clients(run, client_count) {
        return run.skip_step(step, reason);
    } else {
        store_statistics(run, groups);
    }
    run.finish_step(outcome)
}

fn list_group_sums(groups: &GroupAccumulator) -> Vec<GroupSum<'_>> {
    (groups.statistics.iter())
        .map(|&(ref sum, min_survivors)| GroupSum { sum, min_survivors })
        .collect()
}

fn remove_outlier_groups(run: &RunState, groups: &mut GroupAccumulator) {
    let outliers = run.setup.app.find_outlier_groups(&list_group_sums(groups));
    for (index, (sum, min_survivors)) in std::mem::take(&mut groups.statistics)
        .into_iter()
        .enumerate()
    {
        if outliers.contains(&index) {
            let clients = sum.get_client_count();
            groups.client_count -= clients;
            tracing::warn!(
                event = "outlier_excluded",
                clients,
                "the population statistics leave out a group of {clients} clients, whose sum is far from the other groups'"
            );
        } else {
            groups.statistics.push((sum, min_survivors));
        }
    }
}

fn store_statistics(run: &mut RunState, groups: GroupAccumulator) {
    let (mut statistics, mut noise_std) = (Vec::new(), 0.0);
    for group in list_group_sums(&groups) {
        run.setup.app.add_statistics(&mut statistics, group);
    }
    if let Some((noise, bounds)) = run.step_state.noise.zip(run.get_settings().statistics) {
        // A client's own noise does not depend on its data here, so it adds no sensitivity.
        let rounding_norm = groups.norm_bound - bounds.norm_bound;
        let mut gaussian = noise.build_vector_noise(bounds.sensitivity + rounding_norm);
        for value in statistics.iter_mut().take(run.setup.statistics_len) {
            *value += gaussian.sample();
        }
        noise_std = gaussian.std();
    }
    run.checkpoint.model.population = Some((Digest::from_values(&statistics), noise_std));
    run.tensors.population = statistics;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_contain_each_client_once_and_can_all_be_masked() {
        for count in MIN_COHORT_SIZE..40 {
            let members =
                Vec::from_iter((0..count).map(|n| ClientId::new(&n.to_string()).unwrap()));
            let groups = partition_evenly(&members, 6);
            assert_eq!(groups.concat(), members);
            assert!(
                groups
                    .iter()
                    .all(|group| (MIN_COHORT_SIZE..=6).contains(&group.len()))
            );
        }
    }
}
