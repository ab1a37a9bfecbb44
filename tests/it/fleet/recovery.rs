//! Crashes, lost directories and rollbacks during a run, and the privacy budget across all of them.

use std::fs;

use super::start_members;
use crate::harness::{
    Fleet, TestEnvironment, find_events, set_single_round, wait_for_run, wait_until,
};

const ROUND_COUNT: u32 = 8;

fn create_environment() -> TestEnvironment {
    TestEnvironment::new(3, |config| {
        set_single_round(config);
        config.federation.rounds = ROUND_COUNT;
    })
}

/// Waits until the first run has committed more than `round_count` rounds, and returns how many.
fn wait_for_commit(env: &TestEnvironment, round_count: usize) -> usize {
    let count_rounds = || env.read_client_counts("fleet/runs/000001").len();
    assert!(wait_until(|| count_rounds() > round_count));
    count_rounds()
}

#[test]
fn a_run_resumes_after_either_side_is_killed() {
    let env = create_environment();
    let fleet = Fleet::new(&env);
    let server = fleet.start_server("");
    let members = start_members(&env, "--max-rounds 100");
    wait_for_commit(&env, 0);
    drop(server);
    let server = fleet.start_server("");
    let round_count = server.wait_for_event("resumed")["round"].as_u64().unwrap();
    wait_for_commit(&env, round_count as usize);
    drop(members);
    let _members = start_members(&env, "--max-rounds 100");
    assert_eq!(wait_for_run(&server, 1)["version"], 2);
    assert_eq!(
        env.read_client_counts("fleet/runs/000001"),
        [3; ROUND_COUNT as usize]
    );
}

#[test]
fn a_rollback_cancels_the_run_in_progress() {
    let env = create_environment();
    let fleet = Fleet::new(&env);
    let server = fleet.start_server("--rounds 1");
    let _members = start_members(&env, "--max-rounds 10000");
    wait_for_run(&server, 1);
    drop(server);
    let server = fleet.start_server("--rounds 10000 --interval 3s");
    server.wait_for_event("run_started");
    env.start_program("fed-server rollback 1 --out fleet")
        .expect_success();
    assert_eq!(server.wait_for_event("run_cancelled")["run"], 2);
    let next_run =
        server.wait_for_entry(|entry| entry["event"] == "run_started" && entry["run"] == 3);
    assert_eq!(next_run["version"], 1);
    assert_eq!(fleet.list_entries("models").len(), 2);
}

#[test]
fn thirty_runs_share_one_budget_which_survives_a_lost_directory() {
    let env = TestEnvironment::new(3, set_single_round);
    let fleet = Fleet::new(&env);
    let flags = "--epsilon 4 --interval 10ms";
    let read_spent = || {
        fleet.fetch_status()["privacy"]["epsilon_spent"]
            .as_f64()
            .unwrap()
    };
    let server = fleet.start_server(flags);
    let _members = start_members(&env, "--max-rounds 100");
    wait_for_run(&server, 10);
    let spent = read_spent();
    assert!((1.0..3.9).contains(&spent), "{spent}");

    drop(server);
    fs::remove_dir_all(env.get_path("fleet")).unwrap();
    let server = fleet.start_server(flags);
    assert!(read_spent() >= spent);
    wait_for_run(&server, 30);
    assert!(wait_until(|| fleet.fetch_status()["phase"] == "idle"));
    assert!((3.98..=4.0).contains(&read_spent()), "{}", read_spent());
    assert_eq!(fleet.list_entries("models").len(), 31);

    drop(server);
    let server = fleet.start_server(&format!("{flags} --planned-runs 60"));
    assert!(wait_until(|| fleet.fetch_status()["fleet"]["check_ins"]
        .as_u64()
        > Some(20)));
    assert!(find_events(&server.read_output(), "run_started").is_empty());
    drop(server);
    for flags in ["", "--epsilon 8"] {
        env.start_program(&format!(
            "fed-server serve --config run.toml --out fleet --listen 127.0.0.1:0 {flags}"
        ))
        .expect_error(&["federation.privacy.", "cannot change"]);
    }
}
