//! Publication, rollback, and what clients fetch.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::start_members;
use crate::harness::{
    Fleet, TestEnvironment, fetch_body, find_events, set_single_round, wait_for_run, wait_until,
};

fn select_field(entries: &[Value], field: &str) -> Value {
    Value::from_iter(entries.iter().map(|entry| entry[field].clone()))
}

/// Waits until `clients` and the files of the clients and of the coordinator all have `version`.
#[track_caller]
fn wait_for_version(env: &TestEnvironment, fleet: &Fleet, version: usize) {
    let expected = json!(vec![version; env.shards.len()]);
    assert!(wait_until(|| {
        let versions = fleet.fetch_status()["fleet"]["versions"].clone();
        versions[version - 1]["clients"] == env.shards.len()
    }));
    assert_eq!(
        select_field(&fleet.list_entries("clients"), "model_version"),
        expected
    );
    let digest = &fleet.list_entries("models")[version - 1]["digest"];
    assert_eq!(digest, &env.compute_digest("device"));
    assert_eq!(digest, &env.compute_digest("fleet"));
}

#[test]
fn runs_publish_versions_until_the_clients_limit_and_rollbacks_reach_the_clients() {
    let env = TestEnvironment::new(3, set_single_round);
    let fleet = Fleet::new(&env);
    let server = fleet.start_server("--interval 100ms");
    let members = start_members(&env, "--max-rounds 3");
    members.wait_for_event("model_saved");
    let frozen_path = env
        .get_path("device/parts")
        .join(fleet.list_parts()[0].frozen.to_hex());
    let get_file_id = || {
        let metadata = frozen_path.metadata().unwrap();
        (metadata.ino(), metadata.modified().unwrap())
    };
    let frozen_file = get_file_id();

    wait_for_run(&server, 3);
    wait_for_version(&env, &fleet, 4);
    assert_eq!(
        get_file_id(),
        frozen_file,
        "the frozen part was fetched again"
    );
    let models = fleet.list_entries("models");
    assert_eq!(select_field(&models, "version"), json!([1, 2, 3, 4]));
    assert_eq!(select_field(&models, "run"), json!([null, 1, 2, 3]));
    assert_eq!(
        select_field(&models, "current"),
        json!([false, false, false, true])
    );
    assert_eq!(env.read_client_counts("fleet/runs/000003"), [3]);
    for path in ["/", "/status.json", "/metrics"] {
        assert!(!fetch_body(&fleet.status_port, path).contains("client-00"));
    }
    assert!(fetch_body(&fleet.status_port, "/metrics").contains("\nfed_model_version 4\n"));

    env.start_program("fed-server rollback 2 --out fleet")
        .expect_success();
    wait_for_version(&env, &fleet, 2);
    server.send_signal("TERM");
    assert_eq!(
        find_events(&server.expect_success(), "run_started").len(),
        3
    );

    env.start_program("fed-server rollback 1 --out fleet")
        .expect_success();
    assert_eq!(models[0]["digest"], env.compute_digest("fleet"));
    let _server = fleet.start_server("--interval 100ms");
    wait_for_version(&env, &fleet, 1);
    members.send_signal("TERM");
    members.expect_success();

    // The next run starts from the current version, and no number is reused.
    let _members = start_members(&env, "--max-rounds 4");
    wait_for_version(&env, &fleet, 5);
    let models = fleet.list_entries("models");
    assert_eq!(
        select_field(&models, "withdrawn"),
        json!([false, true, true, true, false])
    );
    for (index, expected) in [(0, false), (3, true)] {
        let (tls, digest) = (
            env.open_loopback_secret().build_client_tls(),
            &models[index]["digest"],
        );
        let reply = super::send_check_in(&env, &fleet, tls, digest.as_str().unwrap());
        assert_eq!(reply.unwrap().model.unwrap().is_rollback, expected);
    }
    let weights = Vec::from_iter(
        fleet
            .list_parts()
            .iter()
            .map(|parts| fleet.read_part::<f32>(parts.weights)),
    );
    let measure_distance = |index: usize| {
        let pairs = weights[4].iter().zip(&weights[index]);
        pairs
            .map(|(first, second)| (first - second).powi(2))
            .sum::<f32>()
    };
    assert!((1..4).all(|index| measure_distance(0) < measure_distance(index)));
}

#[test]
fn a_run_samples_the_fleet_and_the_next_waits_for_the_interval_across_a_restart() {
    let env = TestEnvironment::new(8, |config| {
        (config.federation.clients, config.federation.fraction) = (4, 0.75);
    });
    let fleet = Fleet::new(&env);
    let server = fleet.start_server("");
    let _members = start_members(&env, "");
    let outcome = wait_for_run(&server, 1);
    assert!(wait_until(|| fleet.fetch_status()["phase"] == "idle"));
    assert_eq!(env.read_client_counts("fleet/runs/000001"), [3, 3]);
    let validation = &env.read_metrics("fleet/runs/000001")["validation"];
    assert_eq!(validation["clients"], 4);
    let models = fleet.list_entries("models");
    match validation["published"] == "final" {
        true => assert_eq!(
            select_field(&models, "validation"),
            json!([null, validation])
        ),
        false => assert_eq!(models.len(), 1),
    }
    wait_for_version(&env, &fleet, outcome["version"].as_u64().unwrap() as usize);
    assert!(!env.get_path("fleet/runs/000001/state").exists());

    drop(server);
    let server = fleet.start_server("");
    assert!(wait_until(|| fleet.fetch_status()["fleet"]["check_ins"]
        .as_u64()
        > Some(40)));
    assert_eq!(fleet.fetch_status()["phase"], "idle");
    assert!(find_events(&server.read_output(), "run_started").is_empty());
}

#[test]
fn a_rejected_model_is_not_a_version() {
    let env = TestEnvironment::new(3, |config| {
        crate::harness::set_default_model(config);
        (
            config.federation.rounds,
            config.federation.server_learning_rate,
        ) = (1, 100.0);
        config.training.learning_rate = 0.01;
    });
    let fleet = Fleet::new(&env);
    let server = fleet.start_server("");
    let members = start_members(&env, "");
    assert_eq!(wait_for_run(&server, 1)["published"], false);
    assert_eq!(
        env.read_metrics("fleet/runs/000001")["validation"]["published"],
        "initial"
    );
    assert_eq!(fleet.list_entries("models").len(), 1);
    assert_eq!(find_events(&members.read_output(), "model_saved").len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn participants_without_a_task_hold_no_connection() {
    let env = TestEnvironment::new(4, |config| {
        set_single_round(config);
        config.federation.fraction = 0.75;
        config.federation.timeouts.keepalive_seconds = 600.0;
    });
    let fleet = Fleet::new(&env);
    let _server = fleet.start_server("");
    let _members = env.start_clients(0..3);
    // This check-in completes the quorum that opens the run, and its client never takes part.
    assert!(wait_until(|| {
        super::send_check_in(
            &env,
            &fleet,
            env.open_loopback_secret().build_client_tls(),
            "",
        )
        .unwrap();
        fleet.fetch_status()["clients_connected"] == 3
    }));
    let local_address = format!("0100007F:{:04X}", env.port);
    let count_connections = || {
        let table = fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace()));
        rows.filter(|row| row[1] == local_address && row[3] == "01")
            .count()
    };
    assert!(wait_until(|| count_connections() == 0));
    assert_eq!(fleet.fetch_status()["clients_connected"], 3);
}
