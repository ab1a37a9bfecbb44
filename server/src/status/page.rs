//! The status as an HTML page. Its script fetches the page again every two seconds.

use fed_application::ErrorRates;
use fed_report::{Axis, Figure, NumberFormat, Panel, Scale};
use indicatif::DecimalBytes;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::snapshot::{FleetStatus, RoundStatus, Status};

const MAX_TABLE_ROWS: usize = 10;
const MAX_PLOT_POINTS: usize = 500;

pub(super) fn render_page(status: &Status) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Federation status" }
                link rel="stylesheet" href="page.css";
                script src="page.js" defer {}
            }
            body {
                p #disconnected role="alert" hidden {
                    "The coordinator is not answering: it has finished or stopped. This is the last that it showed."
                }
                main {
                    @if let Some(fleet) = &status.fleet {
                        h1 { "Model version " (fleet.current_version) " " span { (status.phase) } }
                        p { "Waiting for " (status.waiting_for) "." }
                        (render_fleet(fleet))
                        h2 {
                            @if status.round == 0 { "No run since the coordinator started" }
                            @else { "Latest run: round " (status.round) " of " (status.rounds) }
                        }
                    } @else {
                        h1 { "Round " (status.round) " of " (status.rounds) " " span { (status.phase) } }
                        p { "Waiting for " (status.waiting_for) "." }
                    }
                    progress value=(status.history.len()) max=(status.rounds) aria-label="Rounds committed" {}
                    (render_definitions(&format_summary(status)))
                    @if !status.history.is_empty() {
                        section {
                            (plot_metric("Training loss", Axis::new("loss", Scale::Linear), status, |round| round.loss))
                            (plot_metric("Clients counted", Axis::new("clients", Scale::Count), status, |round| Some(round.clients as f64)))
                            (plot_metric("Duration", Axis::new("seconds", Scale::Linear), status, |round| Some(round.cost.seconds)))
                        }
                        (render_round_table(status))
                    }
                    footer {
                        "Run " (status.run) " · " a href="status.json" { "JSON" } " · " a href="metrics" { "Prometheus" }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn render_definitions(entries: &[(&str, String)]) -> Markup {
    html! { dl { @for (name, value) in entries { div { dt { (name) } dd { (value) } } } } }
}

fn render_fleet(fleet: &FleetStatus) -> Markup {
    let counts = [
        ("Clients known", fleet.clients_known),
        ("Active in 24 hours", fleet.clients_active),
        ("Runs finished", fleet.runs_finished),
        ("Runs failed", fleet.runs_failed),
    ];
    let columns = [
        "Version",
        "Digest",
        "Created",
        "Active clients",
        "False accepts",
        "False rejects",
        "EER",
        "State",
    ];
    html! {
        (render_definitions(&counts.map(|(name, count)| (name, count.to_string()))))
        div.scrollable { table {
            caption { "Latest versions" }
            tr { @for name in columns { th scope="col" { (name) } } }
            @for entry in fleet.versions.iter().rev() {
                tr {
                    td { (entry.version) }
                    td { code { (format!("{:.12}", entry.digest)) } }
                    td { (entry.created) }
                    td { (entry.clients) }
                    @for rate in format_rates(entry.error_rates) { td { (rate) } }
                    td { @if entry.version == fleet.current_version { b { "current" } } @else if entry.withdrawn { "withdrawn" } }
                }
            }
        } }
    }
}

/// The false accept, false reject and equal error rate, as percentages.
pub(crate) fn format_rates(rates: Option<ErrorRates>) -> [String; 3] {
    match rates {
        Some(rates) => [rates.false_accepts, rates.false_rejects, rates.eer]
            .map(|rate| NumberFormat::Percent.format_value(rate)),
        None => ["-"; 3].map(String::from),
    }
}

fn format_summary(status: &Status) -> [(&'static str, String); 7] {
    let (up, down) = status.sum_traffic();
    let connected = format!(
        "{} of {}",
        status.clients_connected, status.clients_expected
    );
    let uploads = if status.secure_aggregation {
        "masked"
    } else {
        "not masked"
    };
    let privacy = status.privacy.map_or("off".into(), |privacy| {
        let (spent, epsilon, delta) = (privacy.epsilon_spent, privacy.epsilon, privacy.delta);
        format!("ε {spent:.2} of {epsilon} spent, δ {delta:e}")
    });
    [
        ("Clients connected", connected),
        ("Cohort", status.cohort.to_string()),
        ("Failed attempts", status.failed_attempts.to_string()),
        ("Uploads", uploads.into()),
        ("Up", DecimalBytes(up).to_string()),
        ("Down", DecimalBytes(down).to_string()),
        ("Differential privacy", privacy),
    ]
}

fn render_round_table(status: &Status) -> Markup {
    html! {
        table {
            caption { "Latest rounds" }
            tr { @for name in ["Round", "Clients", "Loss", "Seconds", "Up", "Down"] { th scope="col" { (name) } } }
            @for round in status.history.iter().rev().take(MAX_TABLE_ROWS) {
                tr {
                    td { (round.round) }
                    td { (round.clients) }
                    td { (round.loss.map_or("–".into(), |loss| format!("{loss:.3}"))) }
                    td { (format!("{:.2}", round.cost.seconds)) }
                    td { (DecimalBytes(round.cost.bytes_up)) }
                    td { (DecimalBytes(round.cost.bytes_down)) }
                }
            }
        }
    }
}

/// Plots one metric by round, subsampled in a long run. Empty if no round has the metric.
fn plot_metric(
    title: &str,
    y: Axis,
    status: &Status,
    get_metric: fn(&RoundStatus) -> Option<f64>,
) -> Markup {
    let rounds = status
        .history
        .iter()
        .rev()
        .step_by(status.history.len() / MAX_PLOT_POINTS + 1);
    let points: Vec<_> = rounds
        .filter_map(|round| Some((round.round.into(), get_metric(round)?)))
        .collect();
    if points.is_empty() {
        return html! {};
    }
    let panel = Panel::from_rounds(title, y, points);
    html! { div role="img" aria-label={ (title) ", by round" } { (PreEscaped(Figure { panels: vec![panel] }.to_svg())) } }
}
