//! Clients that are missing, late, frozen or restarted.

use std::thread::scope;

use crate::harness::{MockClient, TestEnvironment, set_single_round};

#[test]
fn min_clients_starts_the_run_and_a_late_client_joins_the_next_round() {
    let env = TestEnvironment::new(5, |config| {
        set_single_round(config);
        config.federation.rounds = 2;
    });
    let server = env.start_server("--min-clients 4 --log-level debug");
    let mut clients = env.start_clients(0..3);
    server.wait_for_entry(|entry| entry["event"] == "waiting" && entry["connected"] == 3);
    let mut straggler = MockClient::join_run(&env, "straggler");
    let upload = straggler.prepare_upload(0.0).unwrap();
    clients.push(env.start_client(3, ""));
    clients[3].wait_for_event("joined");
    straggler.send_upload(&upload).unwrap();
    straggler.run_to_completion(0.0);
    server.expect_success();
    clients
        .into_iter()
        .for_each(|client| drop(client.expect_success()));
    assert_eq!(env.read_client_counts("run"), [4, 5]);
}

#[test]
fn the_keepalive_timeout_drops_a_frozen_client_before_the_reply_timeout() {
    let env = TestEnvironment::new(4, |config| {
        set_single_round(config);
        let deadlines = &mut config.federation.timeouts;
        (
            deadlines.reply_seconds,
            deadlines.keepalive_seconds,
            deadlines.rejoin_seconds,
        ) = (1000.0, 3.0, 0.0);
    });
    let server = env.start_server("");
    let mut clients = env.start_clients(0..3);
    for client in &clients {
        client.wait_for_event("joined");
    }
    clients[0].send_signal("STOP");
    clients.push(env.start_client(3, ""));
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
}

#[test]
fn a_client_that_is_killed_during_a_round_rejoins_and_is_aggregated_again() {
    let env = TestEnvironment::new(4, |config| {
        set_single_round(config);
        config.federation.rounds = 2;
    });
    let server = env.start_server("");
    let mut clients = env.start_clients(0..3);
    let mut straggler = MockClient::join_run(&env, "straggler");
    let upload = straggler.prepare_upload(0.0).unwrap();
    drop(clients.pop());
    clients.push(env.start_client(2, ""));
    clients[2].wait_for_event("joined");
    straggler.send_upload(&upload).unwrap();
    straggler.run_to_completion(0.0);
    server.expect_success();
    clients
        .into_iter()
        .for_each(|client| drop(client.expect_success()));
    assert!(matches!(env.read_client_counts("run")[..], [3 | 4, 4]));
}

#[test]
fn a_failing_round_is_retried_with_new_cohorts_until_the_attempt_limit() {
    let env = TestEnvironment::new(6, |config| {
        set_single_round(config);
        (
            config.federation.fraction,
            config.federation.timeouts.max_attempts,
        ) = (0.5, 2);
    });
    let server = env.start_server("");
    scope(|threads| {
        for name in ["a", "b", "c", "d", "e", "f"] {
            let mock_client = MockClient::join_run(&env, name);
            threads.spawn(|| mock_client.run_to_completion(f32::NAN));
        }
        server.wait_for_event("attempt_failed");
        server.expect_error(&["round 1", "2 times", "fed-server --config run.toml"]);
    });
    assert_eq!(env.read_client_counts("run"), [0; 0]);
}

#[test]
fn a_second_connection_with_one_identity_replaces_the_first() {
    let env = TestEnvironment::new(3, set_single_round);
    let server = env.start_server("--log-level debug");
    let first = env.start_client(0, "");
    first.wait_for_event("joined");
    let _second = env.start_client(0, "");
    first.expect_error(&["identity"]);
    let _third = env.start_client(1, "");
    server.wait_for_entry(|entry| entry["event"] == "waiting" && entry["connected"] == 2);
    assert!(
        server
            .read_log()
            .iter()
            .all(|entry| entry["connected"] != 3)
    );
}
