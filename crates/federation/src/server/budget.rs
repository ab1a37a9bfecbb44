//! The releases that a privacy budget is spent on, and the number of clients that each needs.

use fed_privacy::{Accountant, Noise, Release};
use fed_secagg::Step;

use super::app::ServerApp;
use crate::settings::FederationSettings;

/// The largest standard deviation of the noise in the mean of a validation metric.
const MAX_METRIC_STD: f64 = 0.025;

/// The standard deviation of the noise, per weight and over all rounds, that a model tolerates.
const MAX_WEIGHT_STD: f64 = 0.0025;

/// The release of `step` when every client takes part.
pub fn plan_release(settings: &FederationSettings, step: Step) -> Release {
    match step {
        Step::Round(_) => Release::Round {
            cohort: settings.get_cohort_size(),
            population: settings.client_count,
        },
        Step::STATISTICS => Release::UnsampledVector,
        Step::VALIDATION => Release::UnsampledMetrics,
    }
}

/// The releases of `steps` and of `later_run_count` whole runs, each with its count.
pub fn plan_releases(
    settings: &FederationSettings,
    steps: &[Step],
    later_run_count: u32,
) -> Vec<(Release, u32)> {
    let mut releases = count_releases(settings, steps);
    if later_run_count > 0 {
        let whole_run = count_releases(settings, &Vec::from_iter(settings.list_steps()));
        for (release, count) in whole_run {
            releases.push((release, count.saturating_mul(later_run_count)));
        }
    }
    releases
}

fn count_releases(settings: &FederationSettings, steps: &[Step]) -> Vec<(Release, u32)> {
    let releases = Vec::from_iter(steps.iter().map(|&step| plan_release(settings, step)));
    let groups = releases.chunk_by(PartialEq::eq);
    groups.map(|same| (same[0], same.len() as u32)).collect()
}

/// The fewest clients in the federation for which `noise` leaves the sum of `step` useful.
pub fn count_required_clients(
    settings: &FederationSettings,
    app: &dyn ServerApp,
    step: Step,
    noise: &Noise,
) -> usize {
    let client_count = match step {
        Step::Round(_) => {
            let clip_norm = settings.privacy.map_or(0.0, |privacy| privacy.clip_norm);
            let sum_std =
                noise.build_vector_noise(clip_norm).std() * f64::from(settings.rounds).sqrt();
            sum_std / MAX_WEIGHT_STD / settings.fraction
        }
        Step::STATISTICS => {
            let sensitivity = settings.statistics.map_or(0.0, |bounds| bounds.sensitivity);
            return app.count_clients_for_statistics(noise.build_vector_noise(sensitivity).std());
        }
        Step::VALIDATION => {
            let gaussians = noise.build_metric_noise(&settings.get_metric_bounds(step));
            gaussians.first().map_or(0.0, |gaussian| gaussian.std()) / MAX_METRIC_STD
        }
    };
    client_count.ceil() as usize
}

/// Logs, before a run with differential privacy starts, how many clients its budget needs.
pub fn log_required_clients(
    settings: &FederationSettings,
    app: &dyn ServerApp,
    accountant: &Accountant,
    later_run_count: u32,
) -> Result<(), fed_privacy::Error> {
    let steps: Vec<Step> = settings.list_steps().collect();
    let clients = settings.client_count;
    let (mut requirements, mut consequences, mut required) = (Vec::new(), Vec::new(), 0);
    for &step in &steps {
        let (name, consequence) = match step {
            Step::Round(1) => ("the rounds", "noise will damage the weights"),
            Step::Round(_) => continue,
            Step::STATISTICS => (
                "the population statistics",
                "the population statistics will be skipped",
            ),
            Step::VALIDATION => (
                "validation",
                "validation will be skipped, so model/ will get the initial model",
            ),
        };
        let others = Vec::from_iter(steps.iter().copied().filter(|&other| other != step));
        let noise = (accountant.clone()).spend_budget(
            plan_release(settings, step),
            &plan_releases(settings, &others, later_run_count),
        )?;
        let step_required = count_required_clients(settings, app, step, &noise);
        requirements.push(format!("{step_required} for {name}"));
        consequences.extend((step_required > clients).then_some(consequence));
        required = required.max(step_required);
    }
    let summary = format!(
        "epsilon {} needs {required} clients ({}), and this run has {clients}",
        accountant.epsilon(),
        requirements.join(", ")
    );
    if consequences.is_empty() {
        tracing::info!(event = "privacy_budget", required, clients, "{summary}");
    } else {
        let consequences = consequences.join("; ");
        tracing::warn!(
            event = "privacy_budget",
            required,
            clients,
            "{summary}: {consequences}. Add clients, or raise --epsilon"
        );
    }
    Ok(())
}
