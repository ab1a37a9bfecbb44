//! `report.html`, with its tables as CSV and its plots as SVG and CSV beside it.

use std::collections::BTreeSet;

use anyhow::Result;
use fed_report::{Cell, METRIC_DEFINITIONS, NumberFormat, Page, Table};

use super::analysis::bootstrap::{RESAMPLE_COUNT, metrics_to_array};
use super::context::ExperimentContext;
use super::experiment::{Experiment, Setting};
use super::plots;
use super::results::build_results;
use super::store::TrialStore;
use super::trial::TrialGroup;

/// Writes the report for all stored trials, including those of earlier invocations.
pub fn write_report(context: &ExperimentContext, store: &TrialStore) -> Result<()> {
    let experiments = TrialGroup::group_by_experiment(store.get_trials());
    store.write_file(
        "results.json",
        format!("{:#}\n", build_results(context, &experiments)),
    )?;

    let mut page = Page::new("TempCharBERT, reproduced");
    add_overview(&mut page, context, store);
    for setting in Setting::ALL {
        let rows: Vec<TrialGroup> = experiments
            .iter()
            .copied()
            .filter(|group| group.get_first().experiment.0 == setting)
            .collect();
        if !rows.is_empty() {
            let table = build_metrics_table(&rows);
            store.write_file(&format!("tables/{setting}.csv"), table.to_csv())?;
            page.add_heading(setting.get_title());
            page.add_table(&table, &format!(
                "On {}, beside what the paper reports on LSIA. Compare its EER with eer_closed. Metrics are means over seeds, with \
                 95% confidence intervals from {RESAMPLE_COUNT} bootstrap resamples of the users.",
                context.name
            ));
        }
    }

    let plots = [
        (
            "det",
            "DET curves",
            plots::plot_det_curves(&experiments),
            "One threshold for all users, on the scores of eer_closed. Rates under 0.01% are clamped to the axis.",
        ),
        (
            "by-round",
            "Accuracy by round",
            plots::plot_accuracy_by_round(&experiments),
            "Round 0 is the model before training. The default config's population statistics are applied after the last round, so only the table includes them.",
        ),
        (
            "by-length",
            "Accuracy by sample length",
            plots::plot_accuracy_by_length(&experiments),
            "Each test sample is truncated to its first keys. The last point is for untruncated samples, at their median length. Training samples are never truncated.",
        ),
        (
            "tsne",
            "t-SNE",
            plots::plot_tsne(&experiments),
            "Samples of the users with the most test samples, after central training with the first seed. An embedding layer's output is averaged over tokens; the default model shows its final embedding.",
        ),
    ];
    for (name, heading, figure, caption) in plots
        .into_iter()
        .filter(|(_, _, figure, _)| !figure.panels.is_empty())
    {
        store.write_file(&format!("plots/{name}.svg"), figure.to_svg())?;
        store.write_file(&format!("plots/{name}.csv"), figure.to_table().to_csv())?;
        page.add_heading(heading);
        page.add_figure(&figure, &format!("On {}. {caption}", context.name));
    }

    add_methods_and_configs(&mut page, &experiments);
    store.write_file("report.html", page.to_html())
}

fn add_overview(page: &mut Page, context: &ExperimentContext, store: &TrialStore) {
    let seeds: BTreeSet<u64> = store.get_trials().iter().map(|trial| trial.seed).collect();
    let seeds: Vec<String> = seeds.iter().map(u64::to_string).collect();
    let (train, test) = (context.train.count_samples(), context.test.count_samples());
    page.add_paragraph(
        "The experiments of \"TempCharBERT: Keystroke Dynamics for Continuous Access Control Based on Pre-trained Language Models\". \
         The paper's results are for BERT-base on the LSIA corpus: with other data or another backbone, compare the ranking of the methods only.",
    );
    page.add_definitions(&[
        ("Corpus", format!("{}: {} users, {} keys", context.name, context.corpus.users.len(), context.corpus.count_keys())),
        ("Split", format!("chronological: {train} samples for training, and each user's last 20%, {test} samples, for testing")),
        ("Data digest", context.corpus_digest.clone()),
        ("Backbone", context.paper_config.model.backbone.clone()),
        ("Seeds", seeds.join(", ")),
        ("Version", format!("fed-sim {}", env!("CARGO_PKG_VERSION"))),
    ]);
    let missing = Experiment::list_all().filter(|&experiment| {
        store
            .get_trials()
            .iter()
            .all(|trial| trial.experiment != experiment)
    });
    let missing: Vec<String> = missing.map(|experiment| experiment.to_string()).collect();
    if !missing.is_empty() {
        page.add_paragraph(&format!("Not run: {}.", missing.join(", ")));
    }
}

fn build_metrics_table(rows: &[TrialGroup]) -> Table {
    const FORMATS: [NumberFormat; 4] = [
        NumberFormat::Percent,
        NumberFormat::Decimals(4),
        NumberFormat::Decimals(4),
        NumberFormat::Decimals(4),
    ];
    let metric_columns = METRIC_DEFINITIONS.map(|(name, _)| name);
    let other_columns = [
        "paper's accuracy (LSIA)",
        "paper's EER (LSIA)",
        "seeds",
        "accuracy's SD over seeds",
    ];
    let mut table = Table::new(
        ["method"]
            .into_iter()
            .chain(metric_columns)
            .chain(other_columns),
    );
    for &group in rows {
        let (experiment, seeds) = (group.get_first().experiment, group.0.len() as f64);
        let (metrics, intervals) = (
            metrics_to_array(&group.average_metrics()),
            group.compute_intervals(),
        );
        let (accuracy, eer) = experiment.get_published_metrics();
        let variance = group.average(|trial| (trial.metrics.accuracy - metrics[0]).powi(2));
        let standard_deviation = (seeds > 1.0).then(|| (variance * seeds / (seeds - 1.0)).sqrt());
        let mut row = vec![Cell::Text(experiment.1.to_string())];
        row.extend(
            (0..4).map(|index| Cell::Interval(metrics[index], intervals[index], FORMATS[index])),
        );
        row.extend([
            Cell::from_optional(accuracy, FORMATS[0]),
            Cell::from_optional(eer, FORMATS[1]),
            Cell::Number(seeds, NumberFormat::Decimals(0)),
            Cell::from_optional(standard_deviation, FORMATS[0]),
        ]);
        table.rows.push(row);
    }
    table
}

fn add_methods_and_configs(page: &mut Page, experiments: &[TrialGroup]) {
    page.add_heading("Methods and metrics");
    let methods: BTreeSet<_> = experiments
        .iter()
        .map(|group| group.get_first().experiment.1)
        .collect();
    page.add_definitions(
        &methods
            .iter()
            .map(|method| (method.to_string(), method.get_description()))
            .collect::<Vec<_>>(),
    );
    page.add_definitions(&METRIC_DEFINITIONS);
    page.add_paragraph("A classifier is trained on all users jointly, so a single device could not reach its eer, which is computed from raw scores.");

    let trained = methods
        .iter()
        .filter(|method| method.get_dependency().is_none())
        .filter_map(|&method| {
            let inputs = &experiments
                .iter()
                .find(|group| group.get_first().experiment.1 == method)?
                .get_first()
                .inputs;
            Some((method, inputs.config.as_ref()?, &inputs.pretrained_digest))
        });
    for (index, (method, config, pretrained_digest)) in trained.enumerate() {
        if index == 0 {
            page.add_heading("Run configs");
        }
        let header = pretrained_digest.as_ref().map_or(String::new(), |digest| {
            format!("# The pretrained model's digest: {digest}\n")
        });
        page.add_listing(&method.to_string(), &format!("{header}{config}"), false);
    }
}
