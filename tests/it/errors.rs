//! Each error names its cause, and a command that would succeed.

use std::fs;

use fed_config::RunConfig;
use fed_datasets::Shard;
use fed_keystrokes::Corpus;

use crate::harness::{TestEnvironment, set_single_round};

#[test]
fn a_client_reports_invalid_data_and_an_unreachable_coordinator() {
    let env = TestEnvironment::new(3, set_single_round);
    env.start_client(7, "").expect_error(&["client-007"]);
    fs::write(env.get_path("shards/client-001/shard.json"), "{").unwrap();
    env.start_client(1, "")
        .expect_error(&["client-001/shard.json"]);
    Shard {
        train: Corpus::default(),
        ..env.shards[0].clone()
    }
    .write_directory(&env.get_path("shards/client-008"))
    .unwrap();
    env.start_client(8, "").expect_error(&["empty"]);
    env.start_client(0, "--retry-for 0").expect_error(&[
        &format!("127.0.0.1:{}", env.port),
        "refused",
        "fed-server",
    ]);
}

#[test]
fn a_coordinator_reports_a_busy_port_an_unreachable_hub_and_a_cohort_too_small_to_mask() {
    let env = TestEnvironment::new(3, set_single_round);
    let start_server = |flags: &str| {
        env.start_program(&format!(
            "fed-server --listen 127.0.0.1:{} --out second {flags}",
            env.port
        ))
    };
    start_server("--clients 10").expect_error(&["--fraction 0.3"]);
    start_server("--config missing.toml").expect_error(&["missing.toml"]);
    start_server("--config peer").expect_error(&["google/bert_uncased_L-2_H-128_A-2", "refused"]);
    let _first = env.start_server("");
    start_server("--config run.toml").expect_error(&["in use", "--listen"]);
    assert!(!env.get_path("second").exists());
}

#[test]
fn a_client_rejects_a_config_with_privacy_risks_unless_they_are_allowed() {
    let env = TestEnvironment::new(3, |config| {
        set_single_round(config);
        config.federation.secure_aggregation = false;
        (config.training.objective, config.training.frozen) = (
            RunConfig::get_paper_preset().training.objective,
            RunConfig::get_paper_preset().training.frozen,
        );
        config.federation.partition = RunConfig::get_paper_preset().federation.partition;
    });
    let server = env.start_server("");
    let allow_all = "--allow unmasked,lookup-tables,shared-classifier";
    env.start_client(0, "").expect_error(&[allow_all]);
    env.start_client(0, "--allow unmasked")
        .expect_error(&[allow_all]);
    assert!(env.read_metrics("run").is_null());
    env.start_program(&format!(
        "fed-client --data shards --server 127.0.0.1:{} {allow_all}",
        env.port
    ))
    .expect_success();
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
}

#[test]
fn no_run_overwrites_another() {
    let env = TestEnvironment::new(3, set_single_round);
    for _ in 0..2 {
        env.start_program("fed-sim run --data corpus --config run.toml")
            .expect_success();
    }
    assert_eq!(
        env.compute_digest("runs/run-001"),
        env.compute_digest("runs/run-002")
    );
    fs::remove_dir_all(env.get_path("runs/run-001/state")).unwrap();
    env.start_simulator("runs/run-001", "")
        .expect_error(&["runs/run-001", "--out NEW_DIR"]);
    let _server = env.start_server("");
    env.start_client(0, "--out runs/run-002")
        .expect_error(&["runs/run-002/model", "--out NEW_DIR"]);
}
