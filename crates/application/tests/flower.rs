//! The optimizers and aggregators that a config selects give the results of Flower's strategies,
//! which `reference/flower.py` recorded.

use fed_application::{build_aggregator, build_optimizer};
use fed_config::RunConfig;
use fed_federation::FederationSettings;
use fed_secagg::{Step, SumAccumulator};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    /// Keys of `[federation]`.
    config: String,
    /// Each round's update for an optimizer, or each client's delta for an aggregator.
    inputs: Vec<Vec<f64>>,
    #[serde(default)]
    example_counts: Vec<usize>,
    outputs: Vec<Vec<f64>>,
}

/// The cases whose config starts with `key`.
fn read_cases(key: &str) -> Vec<(RunConfig, Case)> {
    let mut cases: Vec<Case> =
        serde_json::from_str(include_str!("../reference/flower.json")).unwrap();
    cases.retain(|case| case.config.starts_with(key));
    assert!(cases.len() >= 4);
    let parse_config =
        |case: &Case| RunConfig::parse(&format!("[federation]\n{}", case.config)).unwrap();
    cases
        .into_iter()
        .map(|case| (parse_config(&case), case))
        .collect()
}

fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64, config: &str) {
    let is_close = actual
        .iter()
        .zip(expected)
        .all(|(actual, expected)| (actual - expected).abs() < tolerance);
    assert!(
        is_close && actual.len() == expected.len(),
        "{config}: {actual:?}, expected {expected:?}"
    );
}

fn aggregate_deltas(config: &RunConfig, case: &Case) -> Vec<f64> {
    let settings = FederationSettings {
        clip_norm: 10.0,
        ..FederationSettings::new(1, 1)
    };
    let mut aggregator = build_aggregator(config);
    for (delta, &example_count) in case.inputs.iter().zip(&case.example_counts) {
        let encoding = settings
            .build_encoding(Step::Round(1), delta.len(), 1)
            .unwrap();
        let delta = Vec::from_iter(delta.iter().map(|&value| value as f32));
        let mut sum = SumAccumulator::new(&encoding);
        sum.add_upload(
            &encoding
                .encode_upload(&delta, example_count, &[0.0], 0)
                .unwrap(),
        )
        .unwrap();
        aggregator.add_group(sum.decode_sum().unwrap());
    }
    aggregator.compute_update().collect()
}

#[test]
fn optimizers_match_flower_in_every_round() {
    for (config, case) in read_cases("server_optimizer") {
        let (mut weights, mut state) = (vec![0.0; case.inputs[0].len()], Vec::new());
        for (update, expected) in case.inputs.iter().zip(&case.outputs) {
            // The coordinator creates an optimizer for each round, and keeps only `state`.
            build_optimizer(&config).apply_update(
                &mut weights,
                &mut state,
                &mut update.iter().copied(),
            );
            let actual = Vec::from_iter(weights.iter().copied().map(f64::from));
            assert_close(&actual, expected, 1e-6, &case.config);
        }
    }
}

#[test]
fn aggregators_match_flower_within_the_fixed_point_resolution() {
    for (mut config, case) in read_cases("aggregator") {
        config.federation.max_update = Some(1e6);
        assert_close(
            &aggregate_deltas(&config, &case),
            &case.outputs[0],
            2e-4,
            &case.config,
        );
    }
}

#[test]
fn max_update_clips_each_value_of_the_aggregate() {
    for (mut config, case) in read_cases("aggregator") {
        config.federation.max_update = Some(0.09);
        let expected = Vec::from_iter(case.outputs[0].iter().map(|value| value.clamp(-0.09, 0.09)));
        assert_close(
            &aggregate_deltas(&config, &case),
            &expected,
            2e-4,
            &case.config,
        );
    }
}
