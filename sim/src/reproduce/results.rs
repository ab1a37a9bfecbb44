//! `results.json`. Users' scripts rely on these field names.

use std::collections::BTreeMap;

use fed_report::METRIC_DEFINITIONS;
use serde_json::{Value, json};

use super::context::ExperimentContext;
use super::experiment::Setting;
use super::trial::{TrialGroup, VERSION};

pub fn build_results(context: &ExperimentContext, experiments: &[TrialGroup]) -> Value {
    let build_table = |setting: Setting, entry: fn(TrialGroup) -> Value| -> BTreeMap<_, _> {
        let rows = experiments
            .iter()
            .filter(|group| group.get_first().experiment.0 == setting);
        rows.map(|&group| (group.get_first().experiment.1, entry(group)))
            .collect()
    };
    let build_metrics = |group: TrialGroup| json!(group.average_metrics());
    json!({
        "version": VERSION,
        "program": env!("CARGO_PKG_VERSION"),
        "data": {
            "name": context.name,
            "digest": context.corpus_digest,
            "users": context.corpus.users.len(),
            "training_samples": context.train.count_samples(),
            "test_samples": context.test.count_samples(),
        },
        "central": build_table(Setting::Central, build_metrics),
        "federated": build_table(Setting::Federated, build_metrics),
        "details": {
            "central": build_table(Setting::Central, build_details),
            "federated": build_table(Setting::Federated, build_details),
        },
    })
}

fn build_details(group: TrialGroup) -> Value {
    let intervals: BTreeMap<_, _> = METRIC_DEFINITIONS
        .map(|(name, _)| name)
        .into_iter()
        .zip(group.compute_intervals())
        .collect();
    let seeds = group.0.iter().map(
        |trial| json!({ "seed": trial.seed, "seconds": trial.seconds, "figures": trial.metrics }),
    );
    let inputs = &group.get_first().inputs;
    json!({
        "intervals": intervals,
        "seeds": seeds.collect::<Vec<_>>(),
        "recipe": inputs.config,
        "shipped_model": inputs.pretrained_digest,
    })
}
