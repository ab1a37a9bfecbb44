//! Selects the cohort of the next attempt, and waits for its members that are reconnecting.

use fed_secagg::Step;

use super::grouped_steps;
use super::state::{Cohort, RunState, Transition};
use crate::names::ClientId;
use crate::run_context::SeedDomain;
use crate::sampling::sample_cohort;

pub fn start_attempt(run: &mut RunState) -> Transition {
    match run.get_step() {
        None => Transition::ModelDistribution,
        Some(_) if run.count_connected() < run.get_min_cohort_size() => Transition::WaitForClients,
        Some(step @ Step::Round(_)) => {
            let eligible_count = run.registry.list_eligible_members(step).len();
            if eligible_count < run.get_min_cohort_size() {
                let reason =
                    format!("only {eligible_count} clients are within their limit of rounds");
                return run.skip_step(step, reason);
            }
            Transition::ClientSampling(sample_round_cohort(run, step))
        }
        Some(step) => grouped_steps::select_next_group(run, step),
    }
}

fn sample_round_cohort(run: &RunState, step: Step) -> Cohort {
    let (settings, available_clients) = (run.get_settings(), list_available_clients(run, step));
    let domain = SeedDomain::Sampling {
        attempt: run.step_state.failure_count,
        secret: run.checkpoint.sampling_secret.unwrap_or_default(),
    };
    let rng = |client: &ClientId| match settings.privacy {
        // The accountant assumes that a reader of the model cannot tell who was sampled.
        Some(_) => rand::random(),
        None => run.setup.context.derive_seed(domain, step, client),
    };
    Cohort {
        step,
        population_size: available_clients.len(),
        clients: sample_cohort(available_clients, settings.get_cohort_size(), rng),
    }
}

/// A client that has uploaded declines to upload again with other peers in the same round. So a
/// retry takes the clients that have not been sampled, or else what remains of the last cohort.
fn list_available_clients(run: &RunState, step: Step) -> Vec<ClientId> {
    let members = run.registry.list_eligible_members(step);
    let (mut unsampled, mut last_cohort) = (members.clone(), run.step_state.last_cohort.clone());
    unsampled.retain(|client| !run.step_state.sampled_clients.contains(client));
    last_cohort.retain(|client| run.registry.is_eligible(client, step));
    let larger = if unsampled.len() >= last_cohort.len() {
        unsampled
    } else {
        last_cohort
    };
    if larger.len() >= run.get_min_cohort_size() {
        larger
    } else {
        members
    }
}

pub fn advance_phase(run: &RunState, cohort: &Cohort) -> Option<Transition> {
    if !cohort
        .clients
        .iter()
        .all(|client| run.registry.is_member(client))
    {
        return Some(Transition::NextAttempt);
    }
    (count_disconnected(run, cohort) == 0).then(|| Transition::Aggregation(cohort.clone()))
}

pub fn describe_wait(run: &RunState, cohort: &Cohort) -> String {
    format!(
        "{} of the cohort's {} clients to reconnect, for up to {} s",
        count_disconnected(run, cohort),
        cohort.clients.len(),
        run.get_settings().timeouts.rejoin.as_secs_f64()
    )
}

fn count_disconnected(run: &RunState, cohort: &Cohort) -> usize {
    let connected = run.registry.get_connected();
    (cohort.clients.iter())
        .filter(|client| !connected.contains_key(client))
        .count()
}
