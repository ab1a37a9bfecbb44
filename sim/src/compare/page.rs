//! The page of a comparison: its table, overlaid curves by round, and DET curves.

use std::collections::BTreeSet;

use fed_report::{Axis, Cell, Figure, NumberFormat, Page, Panel, Scale, Series, Style};

use super::comparison::Comparison;
use super::record::RunRecord;
use crate::curves::{ACCURACY_AXIS, DET_AXES, ROUND_AXIS, average_curves};

pub fn render_page(comparison: &Comparison) -> String {
    let mut page = Page::new("Comparison of runs");
    let data_names = comparison.groups.iter().flatten().filter_map(|record| {
        let data = &record.metrics["data"];
        data.get("name").unwrap_or(data).as_str()
    });
    let data_names = Vec::from_iter(BTreeSet::from_iter(data_names)).join(", ");
    let source = if data_names.is_empty() {
        String::new()
    } else {
        format!("On {data_names}. ")
    };
    let mut table = comparison.to_table();
    table.insert_first_column("row", |index| {
        Cell::Number((index + 1) as f64, NumberFormat::Decimals(0))
    });
    page.add_table(&table, &format!("{source}The published models: means over seeds, with Student's 95% confidence intervals."));

    let by_round = |metric, title, axis| {
        build_panel(comparison, title, [ROUND_AXIS, axis], |record| {
            record.list_round_values(metric)
        })
    };
    let figures = [
        (
            "By round",
            vec![
                by_round("accuracy", "Accuracy", ACCURACY_AXIS),
                by_round("eer", "Equal error rate", Axis::new("eer", Scale::Linear)),
            ],
            "Means over seeds. Round 0 is the initial model. Population statistics apply after the last round, so only the table includes them.",
        ),
        (
            "Training loss",
            vec![by_round("loss", "Loss", Axis::new("loss", Scale::Linear))],
            "The cohorts' mean training loss, averaged over seeds.",
        ),
        (
            "DET curves",
            vec![build_panel(
                comparison,
                "Published models",
                DET_AXES,
                RunRecord::list_det_points,
            )],
            "One threshold for all users, on the scores of eer, averaged over seeds. Rates under 0.01% are clamped to the axis.",
        ),
    ];
    for (heading, panels, caption) in figures {
        let panels = Vec::from_iter(panels.into_iter().flatten());
        if !panels.is_empty() {
            page.add_heading(heading);
            page.add_figure(
                &Figure { panels },
                &format!("{source}{caption} The legend has the table's row numbers."),
            );
        }
    }
    page.add_listing(
        "Settings that all runs share",
        &comparison.format_common_settings(),
        false,
    );
    page.to_html()
}

/// A series for each configuration. `None` if no run has a point.
fn build_panel(
    comparison: &Comparison,
    title: &str,
    [x, y]: [Axis; 2],
    list_points: impl Fn(&RunRecord) -> Vec<(f64, f64)>,
) -> Option<Panel> {
    let series = (1..).zip(&comparison.groups).map(|(row_number, group)| {
        // A round without a result has no loss, so one seed may lack a point that another has.
        let mut curves = Vec::from_iter(group.iter().map(&list_points));
        let x_sets = curves
            .iter()
            .map(|curve| BTreeSet::from_iter(curve.iter().map(|(x, _)| x.to_bits())));
        let common = x_sets
            .reduce(|first, second| &first & &second)
            .unwrap_or_default();
        curves
            .iter_mut()
            .for_each(|curve| curve.retain(|(x, _)| common.contains(&x.to_bits())));
        Series {
            name: format!(
                "{row_number}: {}",
                comparison.format_settings(group).join(", ")
            )
            .trim_end_matches([':', ' '])
            .into(),
            points: average_curves(curves.into_iter()),
        }
    });
    let series = Vec::from_iter(series);
    let has_points = series.iter().any(|series| !series.points.is_empty());
    has_points.then(|| Panel {
        title: title.into(),
        x,
        y,
        style: Style::Lines,
        series,
    })
}
