//! `report.html`.

use fed_biometrics::RecognitionMetrics;
use fed_federation::RunContext;
use fed_report::{HoldoutRow, HoldoutSummary, RoundSummary, RunSummary, render_run_page};

use crate::metrics::{HoldoutEvaluation, Metrics, describe_privacy_spent};

/// Only the simulator has a `corpus` name.
pub fn render_report(context: &RunContext, corpus: Option<&str>, metrics: &Metrics) -> String {
    let planned = context.settings.rounds;
    let masking = if metrics.secure_aggregation {
        "on"
    } else {
        "off"
    };
    let facts = [
        ("Corpus", corpus.map(Into::into)),
        (
            "Rounds",
            Some(format!("{} of {planned}", metrics.rounds.len())),
        ),
        ("Seed", Some(context.seed.to_string())),
        (
            "Trainable weights",
            Some(metrics.trainable_weights.to_string()),
        ),
        ("Secure aggregation", Some(masking.into())),
        (
            "Differential privacy",
            Some(
                metrics
                    .privacy
                    .as_ref()
                    .map_or("off".into(), describe_privacy_spent),
            ),
        ),
        (
            "Statistics and validation",
            metrics.closing.as_ref().map(ToString::to_string),
        ),
        (
            "Error",
            metrics
                .closing
                .as_ref()
                .and_then(|closing| closing.error.clone()),
        ),
    ];
    let to_array = |evaluation: &RecognitionMetrics| {
        [
            evaluation.accuracy,
            evaluation.eer_closed,
            evaluation.eer,
            evaluation.eer_per_user,
        ]
    };
    let to_holdout_row = |evaluation: &HoldoutEvaluation| HoldoutRow {
        metrics: to_array(&evaluation.recognition),
        false_accepts: evaluation.false_accepts,
        false_rejects: evaluation.false_rejects,
    };
    let rounds = metrics.rounds.iter().map(|round| RoundSummary {
        client_count: round.clients,
        seconds: round.cost.seconds,
        bytes_up: round.cost.bytes_up,
        bytes_down: round.cost.bytes_down,
        loss: round.loss,
        accuracy: round.accuracy,
        eer: round.eer,
        is_estimated: round.estimated,
    });
    render_run_page(&RunSummary {
        properties: facts
            .into_iter()
            .filter_map(|(name, fact)| Some((name, fact?)))
            .chain(metrics.describe_validation())
            .chain([("Version", env!("CARGO_PKG_VERSION").into())])
            .collect(),
        config_toml: &context.app_config.text,
        rounds: rounds.collect(),
        initial_metrics: metrics.initial.as_ref().map(to_array),
        final_metrics: metrics.finished.as_ref().map(to_array),
        holdout: metrics.holdout.as_ref().map(|holdout| HoldoutSummary {
            user_count: holdout.user_count,
            initial_row: to_holdout_row(&holdout.initial),
            final_row: holdout.finished.as_ref().map(to_holdout_row),
        }),
    })
}
