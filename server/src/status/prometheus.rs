//! The status in Prometheus's text format.

use super::snapshot::{FleetStatus, Status};

pub(super) fn render_metrics(status: &Status) -> String {
    let to_value = |count: usize| Some(count as f64);
    let last = status.history.last();
    let (up, down) = status.sum_traffic();
    #[rustfmt::skip]
    let metrics = [
        ("round", "The round in progress.", Some(status.round.into())),
        ("rounds_planned", "Rounds in the whole run.", Some(status.rounds.into())),
        ("rounds_committed_total", "Rounds committed.", to_value(status.history.len())),
        ("failed_attempts_total", "Failed aggregation attempts.", Some(status.failed_attempts as f64)),
        ("clients_connected", "Clients connected now.", to_value(status.clients_connected)),
        ("clients_expected", "Clients in the whole federation.", to_value(status.clients_expected)),
        ("cohort_clients", "Clients in the current cohort.", to_value(status.cohort)),
        ("counted_clients", "Clients aggregated in the last round.", last.map(|round| round.clients as f64)),
        ("round_seconds", "The duration of the last round.", last.map(|round| round.cost.seconds)),
        ("loss", "The last round's mean training loss.", last.and_then(|round| round.loss)),
        ("upload_bytes_total", "Bytes from cohorts in committed rounds.", Some(up as f64)),
        ("download_bytes_total", "Bytes to cohorts in committed rounds.", Some(down as f64)),
        ("secure_aggregation", "One if uploads are masked.", Some(status.secure_aggregation.into())),
        ("epsilon_spent", "The privacy budget spent.", status.privacy.map(|p| p.epsilon_spent)),
        ("epsilon_budget", "The privacy budget of the run.", status.privacy.map(|p| p.epsilon)),
    ];
    let phase = format!("{{phase={:?}}}", status.phase);
    let mut text = format_metric("phase", "The coordinator's current phase.", &phase, 1.0);
    for (name, help, value) in metrics {
        text.extend(value.map(|value| format_metric(name, help, "", value)));
    }
    text.extend(status.fleet.as_ref().map(render_fleet_metrics));
    text
}

fn render_fleet_metrics(fleet: &FleetStatus) -> String {
    let current = (fleet.versions.iter()).find(|entry| entry.version == fleet.current_version);
    let current_count = current.map_or(0, |entry| entry.clients);
    #[rustfmt::skip]
    let metrics = [
        ("model_version", "The fleet's current model version.", fleet.current_version),
        ("clients_known", "Clients that have ever checked in.", fleet.clients_known),
        ("clients_active", "Clients that have checked in within 24 hours.", fleet.clients_active),
        ("clients_current", "Active clients that use the current version.", current_count),
        ("check_ins_total", "Check-ins since this process started.", fleet.check_ins),
        ("runs_finished_total", "Runs that have finished.", fleet.runs_finished),
        ("runs_failed_total", "Runs that have failed.", fleet.runs_failed),
    ];
    String::from_iter(
        metrics.map(|(name, help, value)| format_metric(name, help, "", value as f64)),
    )
}

fn format_metric(name: &str, help: &str, labels: &str, value: f64) -> String {
    let is_counter = name.ends_with("_total");
    let kind = if is_counter { "counter" } else { "gauge" };
    format!("# HELP fed_{name} {help}\n# TYPE fed_{name} {kind}\nfed_{name}{labels} {value}\n")
}
