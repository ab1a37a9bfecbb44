//! Uploads that are duplicated, truncated, late, large or invalid.

use std::thread::scope;

use fed_config::{Objective, RunConfig};
use fed_datasets::Shard;
use fed_proto::limits::MAX_MESSAGE_BYTES;
use serde_json::Value;
use tonic::Code;

use crate::harness::{MockClient, Program, TestEnvironment, find_events, set_single_round};

const DELTA: f32 = 0.001;

/// One round of four clients, in which three clients change every weight by `DELTA` and `run_fourth` drives the other.
fn run_round(
    configure: impl FnOnce(&mut RunConfig),
    run_fourth: impl FnOnce(MockClient, &Program),
) -> (TestEnvironment, String) {
    let env = TestEnvironment::new(4, |config| {
        set_single_round(config);
        (config.federation.max_change, config.federation.clip_norm) = (0.01, 100.0);
        configure(config);
    });
    let server = env.start_server("");
    let log = scope(|threads| {
        for name in ["a", "b", "c"] {
            let client = MockClient::join_run(&env, name);
            threads.spawn(|| client.run_to_completion(DELTA));
        }
        // Owned here, so that a failed assertion ends it, and with it the other threads.
        let server = server;
        run_fourth(MockClient::join_run(&env, "fourth"), &server);
        server.expect_success()
    });
    (env, log)
}

/// `log` must have exactly one entry of `event`, with these `fields`.
fn assert_logged(log: &str, event: &str, fields: &[(&str, impl Copy + Into<Value>)]) {
    let entries = find_events(log, event);
    assert_eq!(entries.len(), 1, "{log}");
    for &(name, value) in fields {
        assert_eq!(entries[0][name], value.into(), "{log}");
    }
}

fn assert_weights_changed_by(env: &TestEnvironment, expected: f32) {
    let deltas = env.compute_weight_delta("run");
    assert!(
        deltas.iter().all(|delta| (delta - expected).abs() < 2e-6),
        "{} for {expected}",
        deltas[0]
    );
}

#[test]
fn an_upload_that_is_truncated_or_duplicated_counts_once() {
    let (env, _) = run_round(
        |_| {},
        |mut client, _| {
            let upload = client.prepare_upload(5.0 * DELTA).unwrap();
            let truncated = client
                .send_mismatched_upload(&upload, &upload[..upload.len() / 2])
                .unwrap_err();
            assert!(truncated.message().contains("truncated"), "{truncated}");
            assert_eq!(
                client
                    .send_upload(&[&upload[..], &[0; 8]].concat())
                    .unwrap_err()
                    .code(),
                Code::InvalidArgument
            );
            client.send_upload(&upload).unwrap();
            // As after a lost acknowledgement.
            assert!(client.send_upload(&upload).is_err());
            client.run_to_completion(DELTA);
        },
    );
    assert_eq!(env.read_client_counts("run"), [4]);
    assert_weights_changed_by(&env, 2.0 * DELTA);
}

#[test]
fn an_upload_after_the_deadline_does_not_count() {
    let (env, log) = run_round(
        |config| config.federation.timeouts.round_seconds = 4.0,
        |mut client, server| {
            let upload = client.prepare_upload(5.0 * DELTA).unwrap();
            server.wait_for_event("timeout");
            assert!(client.send_upload(&upload).is_err());
            client.run_to_completion(DELTA);
        },
    );
    assert_logged(&log, "timeout", &[("awaited", 1), ("cohort", 4)]);
    assert_eq!(env.read_client_counts("run"), [3]);
    assert_weights_changed_by(&env, DELTA);
}

#[test]
fn a_slow_client_that_answers_pings_is_awaited() {
    let (env, _) = run_round(
        |config| config.federation.timeouts.keepalive_seconds = 2.0,
        |mut client, _| {
            let upload = client.prepare_upload(DELTA).unwrap();
            std::thread::sleep(std::time::Duration::from_secs(5));
            client.send_upload(&upload).unwrap();
            client.run_to_completion(DELTA);
        },
    );
    assert_eq!(env.read_client_counts("run"), [4]);
}

#[test]
fn an_update_that_is_not_finite_is_never_sent() {
    let (env, _) = run_round(
        |_| {},
        |mut client, _| assert!(client.prepare_upload(f32::NAN).is_none()),
    );
    assert_eq!(env.read_client_counts("run"), [3]);
    assert_weights_changed_by(&env, DELTA);
}

#[test]
fn a_huge_update_is_clipped() {
    let (env, log) = run_round(
        |config| config.federation.max_examples = 50,
        |client, _| client.run_to_completion(1e30),
    );
    assert_logged(&log, "updates_clipped", &[("clipped", 1), ("clients", 4)]);
    assert_weights_changed_by(&env, (3.0 * DELTA + 0.01) / 4.0);
}

fn upload_invalid_bytes(mut client: MockClient, _: &Program) {
    let length = client.prepare_upload(DELTA).unwrap().len();
    client
        .send_upload(&f32::NAN.to_le_bytes().repeat(length / 4))
        .unwrap();
    client.run_to_completion(DELTA);
}

#[test]
fn invalid_bytes_fail_a_masked_round_and_leave_the_model_unchanged() {
    let (env, log) = run_round(|_| {}, upload_invalid_bytes);
    assert_logged(&log, "step_failed", &[("step", "round 1")]);
    assert_eq!(env.read_client_counts("run"), [0]);
    assert!(
        env.compute_weight_delta("run")
            .iter()
            .all(|delta| *delta == 0.0)
    );
}

#[test]
fn invalid_bytes_are_excluded_from_an_unmasked_round() {
    let (env, log) = run_round(
        |config| config.federation.secure_aggregation = false,
        upload_invalid_bytes,
    );
    assert_logged(&log, "update_rejected", &[("client", "fourth")]);
    assert_eq!(env.read_client_counts("run"), [3]);
    assert_weights_changed_by(&env, DELTA);
}

#[test]
fn a_model_over_the_message_limit_is_transferred_in_both_directions() {
    let env = TestEnvironment::new(3, |config| {
        set_single_round(config);
        (config.training.objective, config.training.epochs) = (Objective::Classifier, 0);
    });
    // A classifier has a row for each label.
    let labels: Vec<String> = (1..=70_000).map(|number| number.to_string()).collect();
    for shard in &env.shards {
        Shard {
            labels: Some(labels.clone()),
            ..shard.clone()
        }
        .write_directory(&env.get_path("wide").join(&shard.id))
        .unwrap();
    }
    let server = env.start_server("");
    env.start_program(&format!(
        "fed-client --data wide --server 127.0.0.1:{} --allow shared-classifier --out kept",
        env.port
    ))
    .expect_success();
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
    assert!(
        env.read_metrics("run")["rounds"][0]["bytes_up"]
            .as_u64()
            .unwrap()
            > 3 * MAX_MESSAGE_BYTES as u64
    );
    assert_eq!(env.compute_digest("kept"), env.compute_digest("run"));
}
