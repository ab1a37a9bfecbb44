//! The `report.html` of a federated run.

use crate::{Axis, Cell, Figure, NumberFormat, Page, Panel, Scale, Table};

/// The name and definition of each evaluation metric.
pub const METRIC_DEFINITIONS: [(&str, &str); 4] = [
    (
        "accuracy",
        "Rank-1 identification rate: the fraction of test samples matched to the correct user among all enrolled users.",
    ),
    (
        "eer_closed",
        "The equal error rate at one threshold, every test sample against every user, where a score may use all enrolled users.",
    ),
    (
        "eer",
        "The same, where a score uses only the claimed user and the model, as on a device.",
    ),
    (
        "eer_per_user",
        "The same as eer with a threshold for each user, averaged.",
    ),
];

const MODEL_NAMES: [&str; 2] = ["before training", "published"];

pub struct RunSummary<'a> {
    /// The corpus, the seed, the privacy spent and so on, as labels and display text.
    pub properties: Vec<(&'a str, String)>,
    /// The run config, as TOML.
    pub config_toml: &'a str,
    /// Starts at round 1.
    pub rounds: Vec<RoundSummary>,
    /// In the order of [`METRIC_DEFINITIONS`]. Only a simulator has data to evaluate on.
    pub initial_metrics: Option<[f64; 4]>,
    pub final_metrics: Option<[f64; 4]>,
    pub holdout: Option<HoldoutSummary>,
}

/// The metrics of users who never took part.
pub struct HoldoutSummary {
    pub user_count: usize,
    pub initial_row: HoldoutRow,
    pub final_row: Option<HoldoutRow>,
}

#[derive(Clone, Copy)]
pub struct HoldoutRow {
    /// In the order of [`METRIC_DEFINITIONS`].
    pub metrics: [f64; 4],
    pub false_accepts: f64,
    pub false_rejects: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RoundSummary {
    pub client_count: usize,
    pub seconds: f64,
    pub bytes_up: u64,
    pub bytes_down: u64,
    pub loss: Option<f64>,
    pub accuracy: Option<f64>,
    pub eer: Option<f64>,
    /// Whether `accuracy` and `eer` are estimates.
    pub is_estimated: bool,
}

pub fn render_run_page(run: &RunSummary) -> String {
    let mut page = Page::new("Federated training run");
    page.add_definitions(&run.properties);

    let mut metrics_table = Table::new(list_metric_columns());
    for (name, metrics) in MODEL_NAMES
        .into_iter()
        .zip([run.initial_metrics, run.final_metrics])
    {
        metrics_table
            .rows
            .extend(metrics.map(|metrics| build_metric_row(name, metrics)));
    }
    if !metrics_table.rows.is_empty() {
        page.add_heading("Metrics");
        page.add_table(
            &metrics_table,
            "The clients' users, on samples that no client trains on: each user's last 20%, or those of --probes.",
        );
        if let Some(holdout) = &run.holdout {
            let caption = format!(
                "The {} held-out users, who never took part. False accepts and false rejects are at the default threshold.",
                holdout.user_count
            );
            page.add_table(&holdout.build_table(), &caption);
        }
        page.add_definitions(&METRIC_DEFINITIONS);
    }

    if !run.rounds.is_empty() {
        page.add_heading("Rounds");
        for pair in run.build_panels().chunks(2) {
            let titles: Vec<&str> = pair.iter().map(|panel| panel.title.as_str()).collect();
            page.add_figure(
                &Figure {
                    panels: pair.to_vec(),
                },
                &format!("By round: {}.", titles.join(", ")),
            );
        }
        let mut caption = String::from("Traffic is the total of the round's clients.");
        if run.rounds.iter().any(|round| round.is_estimated) {
            caption += " An estimated round's accuracy and eer come from a subset of the samples.";
        }
        page.add_table(&run.build_round_table(), &caption);
    }

    page.add_heading("Run config");
    page.add_listing("As TOML, for --config", run.config_toml, true);
    page.to_html()
}

fn list_metric_columns() -> impl Iterator<Item = &'static str> {
    std::iter::once("model").chain(METRIC_DEFINITIONS.map(|(name, _)| name))
}

fn build_metric_row(model_name: &str, [accuracy, rates @ ..]: [f64; 4]) -> Vec<Cell> {
    let mut row = vec![
        Cell::from_text(model_name),
        Cell::Number(accuracy, NumberFormat::Percent),
    ];
    row.extend(rates.map(|rate| Cell::Number(rate, NumberFormat::Decimals(4))));
    row
}

impl HoldoutSummary {
    fn build_table(&self) -> Table {
        let mut table = Table::new(list_metric_columns().chain(["false accepts", "false rejects"]));
        let rows = std::iter::once(self.initial_row).chain(self.final_row);
        for (name, row) in MODEL_NAMES.into_iter().zip(rows) {
            let mut cells = build_metric_row(name, row.metrics);
            let rates = [row.false_accepts, row.false_rejects];
            cells.extend(rates.map(|rate| Cell::Number(rate, NumberFormat::Percent)));
            table.rows.push(cells);
        }
        table
    }
}

fn to_megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}

impl RunSummary<'_> {
    /// Returns a panel per metric that has values. Round 0 is the initial model.
    fn build_panels(&self) -> Vec<Panel> {
        let build_panel =
            |title: &str, y, initial: Option<f64>, value: fn(&RoundSummary) -> Option<f64>| {
                let values = std::iter::once(initial).chain(self.rounds.iter().map(value));
                let points: Vec<_> = (0..)
                    .zip(values)
                    .filter_map(|(round, value)| Some((f64::from(round), value?)))
                    .collect();
                (!points.is_empty()).then(|| Panel::from_rounds(title, y, points))
            };
        let build_linear_axis = |label| Axis::new(label, Scale::Linear);
        let get_initial = |index: usize| self.initial_metrics.map(|metrics| metrics[index]);
        let panels = [
            build_panel(
                "Accuracy",
                Axis::new("accuracy", Scale::Percent),
                get_initial(0),
                |round| round.accuracy,
            ),
            build_panel(
                "Equal error rate",
                build_linear_axis("eer"),
                get_initial(2),
                |round| round.eer,
            ),
            build_panel("Training loss", build_linear_axis("loss"), None, |round| {
                round.loss
            }),
            build_panel("Duration", build_linear_axis("seconds"), None, |round| {
                Some(round.seconds)
            }),
        ];
        panels.into_iter().flatten().collect()
    }

    fn build_round_table(&self) -> Table {
        let mut table = Table::new([
            "round", "clients", "seconds", "MB up", "MB down", "loss", "accuracy", "eer",
        ]);
        table
            .rows
            .extend((1..).zip(&self.rounds).map(|(number, round)| {
                vec![
                    Cell::Text(match round.is_estimated {
                        true => format!("{number} (estimated)"),
                        false => format!("{number}"),
                    }),
                    Cell::Number(round.client_count as f64, NumberFormat::Decimals(0)),
                    Cell::Number(round.seconds, NumberFormat::Decimals(2)),
                    Cell::Number(to_megabytes(round.bytes_up), NumberFormat::Decimals(1)),
                    Cell::Number(to_megabytes(round.bytes_down), NumberFormat::Decimals(1)),
                    Cell::from_optional(round.loss, NumberFormat::Decimals(4)),
                    Cell::from_optional(round.accuracy, NumberFormat::Percent),
                    Cell::from_optional(round.eer, NumberFormat::Decimals(4)),
                ]
            }));
        table
    }
}
