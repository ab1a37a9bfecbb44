//! Subtracts the sums of two runs that differ by one client, to estimate that client's part.

use std::fs;

use fed_application::build_run_context;
use fed_config::RunConfig;
use fed_datasets::Shard;
use fed_federation::{ClientId, Digest, ModelRef, Task, hash_fingerprints};
use fed_model::{FrozenPart, Model, SecretKey, add_delta_noise};
use fed_secagg::{Step, compute_quorum};
use fed_training::train_locally;

use crate::harness::{
    MockClient, Program, TestEnvironment, set_default_model, set_single_round, wait_until,
};

pub const MAX_COSINE: f64 = 0.3;

pub fn compute_cosine(estimate: &[f64], truth: &[f32]) -> f64 {
    let truth: Vec<f64> = truth.iter().map(|&value| value.into()).collect();
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let estimate = &estimate[..truth.len()];
    dot(estimate, &truth) / (dot(estimate, estimate) * dot(&truth, &truth)).sqrt()
}

pub fn subtract(first: &[f64], second: &[f64]) -> Vec<f64> {
    first.iter().zip(second).map(|(a, b)| a - b).collect()
}

fn derive_client_key(shard: &Shard) -> SecretKey {
    SecretKey::from_corpus(&shard.train).derive_key(shard.id.as_bytes())
}

fn compute_fingerprint(shard: &Shard) -> u64 {
    derive_client_key(shard).derive_seed("fingerprint")
}

/// The key of each client's randomness in a run's first step. Only its own typing gives it.
pub fn derive_task_keys(
    env: &TestEnvironment,
    model: &Model,
    step: Step,
    seed: u64,
) -> Vec<SecretKey> {
    let context = build_run_context("run", seed, &env.config);
    let task = Task {
        attempt: 0,
        step,
        model: ModelRef {
            frozen: Digest::from_bytes(&model.serialize_frozen_part(&env.config).unwrap()),
            weights: Digest::from_bytes(bytemuck::cast_slice(
                &model.flatten_trainable_weights(&env.config).unwrap(),
            )),
            population: None,
        },
        cohort: (env.shards.iter())
            .map(|shard| ClientId::new(&shard.id).unwrap())
            .collect(),
        nonce: hash_fingerprints(env.shards.iter().map(compute_fingerprint).chain([0])),
        initial_weights: None,
        initial_population: None,
    };
    let scope = task.compute_noise_scope(&context).to_hex();
    let keys = env.shards.iter().map(derive_client_key);
    keys.map(|key| key.derive_key(scope.as_bytes())).collect()
}

/// Starts a client for each of `shards`, in one process.
fn start_clients(env: &TestEnvironment, shards: &[Shard]) -> Program {
    fs::remove_dir_all(env.get_path("shards")).unwrap();
    for shard in shards {
        shard
            .write_directory(&env.get_path("shards").join(&shard.id))
            .unwrap();
    }
    env.start_program(&format!(
        "fed-client --data shards --server 127.0.0.1:{}",
        env.port
    ))
}

/// The sum of the deltas of `shards` in a new run, from its published model. `dropout` joins the
/// cohort too, and leaves before its upload.
fn sum_deltas(env: &TestEnvironment, shards: &[Shard], dropout: Option<&Shard>) -> Vec<f64> {
    fs::remove_dir_all(env.get_path("run")).ok();
    let server = env.start_server(&format!(
        "--clients {}",
        shards.len() + dropout.iter().len()
    ));
    let clients = start_clients(env, shards);
    if let Some(shard) = dropout {
        let mut client =
            MockClient::join_with_fingerprint(env, &shard.id, compute_fingerprint(shard));
        client.prepare_upload(0.0).unwrap();
    }
    clients.expect_success();
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [shards.len() as u64]);
    let mean = env.compute_weight_delta("run").into_iter();
    mean.map(|value| f64::from(value) * shards.len() as f64)
        .collect()
}

#[test]
fn two_runs_disclose_a_likelihood_delta_only_if_the_clients_lose_their_logs() {
    check_delta_disclosure(set_default_model);
}

#[test]
fn two_runs_disclose_a_contrastive_delta_only_if_the_clients_lose_their_logs() {
    check_delta_disclosure(|_| {});
}

fn check_delta_disclosure(configure: fn(&mut RunConfig)) {
    let env = TestEnvironment::new(10, |config| {
        configure(config);
        set_single_round(config);
        config.federation.timeouts.rejoin_seconds = 0.0;
    });
    let (config, (target, others)) = (&env.config, env.shards.split_first().unwrap());
    let model = Model::build_initial(config, None, &[], 0).unwrap();
    let frozen =
        FrozenPart::from_bytes(&model.serialize_frozen_part(config).unwrap(), config).unwrap();
    let weights = model.flatten_trainable_weights(config).unwrap();
    let keys = derive_task_keys(&env, &model, Step::Round(1), 0);
    let compute_delta = |index: usize| {
        let (train, seed) = (
            &env.shards[index].train,
            keys[index].derive_seed("training"),
        );
        train_locally(&frozen, &weights, config, train, seed)
            .unwrap()
            .delta
    };
    let truth = compute_delta(0);

    // The clients' sample counts differ, and leave no trace: all noised deltas weigh the same.
    let everyone = sum_deltas(&env, &env.shards, None);
    let mut residual = everyone.clone();
    for (index, key) in keys.iter().enumerate() {
        let mut delta = compute_delta(index);
        add_delta_noise(&mut delta, key, compute_quorum(keys.len()));
        residual = subtract(&residual, &Vec::from_iter(delta.into_iter().map(f64::from)));
    }
    assert!(residual.iter().all(|value| value.abs() < 2e-5));
    assert!(
        sum_deltas(&env, &env.shards, None) == everyone,
        "a repeated run differs"
    );

    let mut retyped = env.shards.clone();
    retyped[0].train = env.shards[0].held_out.clone();
    for (case, sum) in [
        ("absent", sum_deltas(&env, others, None)),
        ("with other typing", sum_deltas(&env, &retyped, None)),
        ("dropped out", sum_deltas(&env, others, Some(target))),
    ] {
        let cosine = compute_cosine(&subtract(&everyone, &sum), &truth);
        println!("{case}: {cosine:.2}");
        assert!(cosine.abs() < MAX_COSINE, "{case}: {cosine}");
    }

    fs::remove_dir_all(env.get_path("data/keystroke-federation/ledgers")).unwrap();
    let unrecorded = sum_deltas(&env, others, Some(target));
    let cosine = compute_cosine(&subtract(&everyone, &unrecorded), &truth);
    println!("dropped out, without logs: {cosine:.2}");
    assert!(cosine > 1.5 * MAX_COSINE, "{cosine}");

    // The logs now hold the survivors of the dropout, and the undisturbed run must still work.
    let cosine = compute_cosine(
        &subtract(&sum_deltas(&env, &env.shards, None), &unrecorded),
        &truth,
    );
    assert!(cosine.abs() < MAX_COSINE, "{cosine}");
}

/// The sum of the statistics of `shards` in a new run, which tells more than the model does.
/// `dropout` joins the group too, and leaves before its upload.
fn sum_statistics(env: &TestEnvironment, shards: &[Shard], dropout: Option<&Shard>) -> Vec<f64> {
    fs::remove_dir_all(env.get_path("run")).ok();
    env.block_completion();
    let client_count = shards.len() + dropout.iter().len();
    let server = env.start_server(&format!("--clients {client_count}"));
    let _clients = start_clients(env, shards);
    if let Some(shard) = dropout {
        let mut client =
            MockClient::join_with_fingerprint(env, &shard.id, compute_fingerprint(shard));
        client.value_count = Some(Model::load_pretrained().unwrap().count_statistics());
        client.prepare_upload(0.0).unwrap();
    }
    assert!(
        wait_until(|| env.get_path("run/model").exists()),
        "{}",
        server.read_output()
    );
    let checkpoint = fs::read(env.get_path("run/state/checkpoint.json")).unwrap();
    let checkpoint: serde_json::Value = serde_json::from_slice(&checkpoint).unwrap();
    let model = checkpoint["content"]["checkpoint"]["model"].clone();
    let (digest, _) = serde_json::from_value::<ModelRef>(model)
        .unwrap()
        .population
        .unwrap();
    let bytes = fs::read(env.get_path("run/state/blobs").join(digest.to_hex())).unwrap();
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f64::from_ne_bytes)
        .collect()
}

#[test]
fn two_runs_disclose_a_template_only_without_the_noise() {
    let env = TestEnvironment::new(21, |config| {
        set_default_model(config);
        config.federation.timeouts.rejoin_seconds = 0.0;
        (
            config.federation.rounds,
            config.federation.aggregate_metrics,
        ) = (0, false);
    });
    let model = Model::build_initial(&env.config, None, &[], 0).unwrap();
    let statistics =
        (env.shards.iter()).map(|shard| model.compute_statistics(&shard.train).unwrap());
    let statistics: Vec<_> = statistics.collect();
    let truth = &statistics[0][..model.get_scorer().get_between_variances().len()];

    let (target, others) = env.shards.split_first().unwrap();
    let everyone = sum_statistics(&env, &env.shards, None);
    for (case, dropout) in [("absent", None), ("dropped out", Some(target))] {
        let sum = sum_statistics(&env, others, dropout);
        let cosine = compute_cosine(&subtract(&everyone, &sum), truth);
        println!("{case}: {cosine:.2}");
        assert!(cosine.abs() < MAX_COSINE, "{case}: {cosine}");
    }

    // Without the logs, the survivors repeat their noise, and the difference is the target's upload.
    fs::remove_dir_all(env.get_path("data/keystroke-federation/ledgers")).unwrap();
    let difference = subtract(&everyone, &sum_statistics(&env, others, Some(target)));
    let keys = derive_task_keys(&env, &model, Step::STATISTICS, 0);
    let mut upload = statistics[0].clone();
    model.add_statistics_noise(&mut upload, &keys[0], compute_quorum(keys.len()));
    assert!(compute_cosine(&difference, &upload) > 0.99);

    // Whoever had every client's key could remove the noise, and then the other clients.
    let mut denoised = everyone;
    for (index, key) in keys.iter().enumerate() {
        let mut known = statistics[index].clone();
        if index == 0 {
            known.fill(0.0);
        }
        model.add_statistics_noise(&mut known, key, compute_quorum(env.shards.len()));
        denoised = subtract(&denoised, &Vec::from_iter(known.into_iter().map(f64::from)));
    }
    assert!(compute_cosine(&denoised, truth) > 0.99);
}
