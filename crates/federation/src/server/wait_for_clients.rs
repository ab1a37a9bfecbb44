//! Waits for enough clients: at the start, after a restart, and when too few remain.

use super::events::Time;
use super::state::{RunState, Transition};
use crate::run_context::hash_fingerprints;

pub fn advance_phase(run: &mut RunState) -> Option<Transition> {
    if run.count_connected() >= count_expected_clients(run) {
        // Keeping the others as members makes the next cohort that of an uninterrupted run.
        for member in &run.checkpoint.members {
            run.registry.expect_reconnection(member, run.now);
        }
    } else if get_deadline(run).is_none_or(|deadline| run.now < deadline) {
        return None;
    } else {
        for member in &run.checkpoint.members {
            if !run.registry.is_member(member) {
                run.registry.mark_departed(member);
            }
        }
    }
    if run.checkpoint.sampling_secret.is_none() {
        let fingerprints = run.registry.get_connected().values().copied();
        run.checkpoint.sampling_secret = Some(match run.get_settings().has_client_noise {
            true => hash_fingerprints(fingerprints),
            false => 0,
        });
        run.request_commit();
    }
    Some(Transition::NextAttempt)
}

/// A run that has begun continues without the clients that do not reconnect.
pub fn get_deadline(run: &RunState) -> Option<Time> {
    let can_continue = has_begun(run) && run.count_connected() >= run.get_min_cohort_size();
    can_continue.then(|| run.registry.get_rejoin_deadline())
}

pub fn describe_wait(run: &RunState) -> String {
    let (connected, expected) = (run.count_connected(), count_expected_clients(run));
    if !has_begun(run) {
        return describe_initial_wait(connected, expected);
    }
    let minimum = run.get_min_cohort_size();
    format!(
        "clients to rejoin: {connected} of {expected} are connected, and the minimum is {minimum}"
    )
}

/// What a run waits for before its first step.
pub fn describe_initial_wait(connected_count: usize, expected_count: usize) -> String {
    format!("clients: {connected_count} of {expected_count} are connected")
}

fn has_begun(run: &RunState) -> bool {
    !run.checkpoint.members.is_empty() || run.checkpoint.completed_steps > 0
}

fn count_expected_clients(run: &RunState) -> usize {
    let at_start = run.setup.min_available_clients;
    match run.get_step() {
        _ if !has_begun(run) => at_start,
        Some(_) => (at_start.min(run.checkpoint.members.len())).max(run.get_min_cohort_size()),
        None => 0,
    }
}
