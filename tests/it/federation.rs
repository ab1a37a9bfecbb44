//! Runs without faults.

use fed_application::build_run_context;
use fed_config::{KeyEncoder, Objective, RunConfig};
use fed_federation::{ClientId, SeedDomain};
use fed_model::{FrozenPart, Model};
use fed_secagg::Step;
use fed_training::train_locally;

use crate::harness::{TestEnvironment, set_single_round};

/// Clients start first and in any order, and the seed alone determines the model.
#[test]
fn separate_processes_produce_the_same_model_as_the_simulator() {
    let env = TestEnvironment::new(6, |config| config.federation.fraction = 0.5);
    let clients: Vec<_> = (0..6)
        .rev()
        .map(|index| env.start_client(index, &format!("--out client-{index}")))
        .collect();
    clients[0].wait_for_event("unreachable");
    env.start_server("").expect_success();
    env.start_simulator("simulated", "").expect_success();
    for (index, client) in (0..6).rev().zip(clients) {
        client.expect_success();
        assert_eq!(
            env.compute_digest(&format!("client-{index}")),
            env.compute_digest("simulated")
        );
    }
    assert_eq!(env.compute_digest("run"), env.compute_digest("simulated"));
    assert_eq!(
        env.read_metrics("run")["validation"],
        env.read_metrics("simulated")["validation"]
    );
    assert_eq!(
        env.read_metrics("run")["rounds"][1]["loss"],
        env.read_metrics("simulated")["rounds"][1]["loss"]
    );
    env.start_simulator("other", "--seed 1").expect_success();
    assert_ne!(env.compute_digest("other"), env.compute_digest("simulated"));

    let (served, simulated) = (env.read_metrics("run"), env.read_metrics("simulated"));
    assert_eq!(env.read_client_counts("run"), [3, 3]);
    assert_eq!(served["secure_aggregation"], true);
    assert_eq!(served["validation"]["clients"], 6);
    for metric in [
        &served["rounds"][1]["loss"],
        &served["closing"]["false_rejects"],
        &simulated["rounds"][1]["accuracy"],
        &simulated["initial"]["eer"],
        &simulated["final"]["eer_per_user"],
    ] {
        assert!(metric.is_f64(), "{served}\n{simulated}");
    }
}

#[test]
fn masking_leaves_the_model_bit_identical_and_uploads_under_2_4_bytes_per_weight() {
    let env = TestEnvironment::new(10, |config| {
        set_single_round(config);
        config.model.key_encoder = KeyEncoder::Rich;
    });
    env.write_config("plain.toml", |config| {
        config.federation.secure_aggregation = false
    });
    env.start_simulator("masked", "").expect_success();
    env.start_simulator("plain", "--config plain.toml")
        .expect_success();
    assert_eq!(env.compute_digest("masked"), env.compute_digest("plain"));
    assert!(
        env.compute_weight_delta("masked")
            .iter()
            .any(|change| *change != 0.0)
    );

    let metrics = env.read_metrics("masked");
    assert_eq!(env.read_metrics("plain")["secure_aggregation"], false);
    let bytes_per_client = metrics["rounds"][0]["bytes_up"].as_f64().unwrap() / 10.0;
    let bytes_per_weight = bytes_per_client / metrics["trainable_weights"].as_f64().unwrap();
    assert!(
        (2.0..=2.4).contains(&bytes_per_weight),
        "{bytes_per_weight}"
    );
}

/// Each client's delta from `weights`, averaged by example count in plain floating point.
fn compute_weighted_mean(
    env: &TestEnvironment,
    frozen: &FrozenPart,
    weights: &[f32],
    round: u32,
) -> Vec<f32> {
    let context = build_run_context("run", 0, &env.config);
    let counts: Vec<usize> = env
        .shards
        .iter()
        .map(|shard| shard.train.count_samples())
        .collect();
    assert!(
        counts.iter().any(|count| *count != counts[0]),
        "equal shards would not test the weights"
    );
    let mut mean = vec![0.0; weights.len()];
    for (shard, &count) in env.shards.iter().zip(&counts) {
        let seed = context.derive_seed(
            SeedDomain::Training,
            Step::Round(round),
            &ClientId::new(&shard.id).unwrap(),
        );
        let update = train_locally(frozen, weights, &env.config, &shard.train, seed).unwrap();
        let client_weight = count as f32 / counts.iter().sum::<usize>() as f32;
        mean.iter_mut()
            .zip(update.delta)
            .for_each(|(mean, delta)| *mean += client_weight * delta);
    }
    mean
}

#[test]
fn fedavg_applies_the_weighted_mean_and_server_momentum_accumulates_it() {
    let env = TestEnvironment::new(4, |config: &mut RunConfig| {
        set_single_round(config);
        // Plain FedAvg: an embedding's clients add noise, and all have equal weight.
        config.training.objective = Objective::Classifier;
        config.training.learning_rate = 1e-3;
        let federation = &mut config.federation;
        (
            federation.max_change,
            federation.max_examples,
            federation.server_momentum,
        ) = (0.002, 10, 0.5);
    });
    env.start_simulator("one", "").expect_success();
    env.start_simulator("two", "--rounds 2").expect_success();
    let config = &env.config;
    let labels = env.shards[0].labels.as_ref().unwrap();
    let start = Model::build_initial(config, None, labels, 0).unwrap();
    let frozen =
        FrozenPart::from_bytes(&start.serialize_frozen_part(config).unwrap(), config).unwrap();
    let first = compute_weighted_mean(
        &env,
        &frozen,
        &start.flatten_trainable_weights(config).unwrap(),
        1,
    );
    let second = compute_weighted_mean(
        &env,
        &frozen,
        &env.load_model("one")
            .flatten_trainable_weights(config)
            .unwrap(),
        2,
    );
    let both: Vec<f32> = first
        .iter()
        .zip(second)
        .map(|(first, second)| 1.5 * first + second)
        .collect();
    for (out, expected) in [("one", first), ("two", both)] {
        assert!(expected.iter().any(|change| change.abs() > 5e-4));
        let (before, after) = (
            start.flatten_trainable_weights(config).unwrap(),
            env.load_model(out)
                .flatten_trainable_weights(config)
                .unwrap(),
        );
        let max_error = (after.iter().zip(before))
            .map(|(after, before)| after - before)
            .zip(expected)
            .map(|(actual, expected)| (actual - expected).abs())
            .fold(0.0, f32::max);
        assert!(max_error < 1e-6, "{out}: {max_error}");
    }
}

#[test]
fn differential_privacy_adds_fresh_noise_and_spends_its_budget_exactly() {
    let env = TestEnvironment::new(6, |config| {
        let federation = &mut config.federation;
        (
            federation.fraction,
            federation.population_statistics,
            federation.aggregate_metrics,
        ) = (0.5, false, false);
    });
    for out in ["first", "second"] {
        // Without training, the whole update is noise.
        env.start_simulator(out, "--epsilon 4 --local-epochs 0")
            .expect_success();
        let spent = env.read_metrics(out)["privacy"]["epsilon_spent"]
            .as_f64()
            .unwrap();
        assert!((3.9..=4.0).contains(&spent), "{spent}");
        assert!(
            env.compute_weight_delta(out)
                .iter()
                .filter(|change| **change == 0.0)
                .count()
                < 5
        );
    }
    assert_ne!(
        env.compute_weight_delta("first"),
        env.compute_weight_delta("second")
    );
}

#[test]
fn a_client_with_a_raw_data_directory_does_not_disclose_its_name() {
    let env = TestEnvironment::new(3, set_single_round);
    std::fs::rename(env.get_path("corpus/1"), env.get_path("Begoña")).unwrap();
    let server = env.start_server("");
    let others = env.start_clients(0..2);
    env.start_program(&format!(
        "fed-client --data Begoña --server 127.0.0.1:{}",
        env.port
    ))
    .expect_success();
    server.expect_success();
    others
        .into_iter()
        .for_each(|client| drop(client.expect_success()));
    assert_eq!(env.read_client_counts("run"), [3]);
    assert!(
        !std::fs::read_to_string(env.get_path("run/state/checkpoint.json"))
            .unwrap()
            .contains("Bego")
    );
}
