//! A run resumes from its directory after crashes, signals and operator errors.

use std::fs;

use fed_config::RunConfig;
use fed_federation::Digest;
use serde_json::Value;

use crate::harness::{Program, TestEnvironment, find_events, set_single_round, wait_until};

fn create_eight_round_environment() -> TestEnvironment {
    TestEnvironment::new(5, |config| {
        let federation = &mut config.federation;
        (
            federation.rounds,
            federation.fraction,
            federation.server_momentum,
        ) = (8, 0.6, 0.5);
        // Validation could publish the initial model, which would equal any other run's.
        federation.aggregate_metrics = false;
    })
}

fn wait_for_round(env: &TestEnvironment, round: usize, program: &Program) {
    assert!(
        wait_until(|| env.read_client_counts("run").len() >= round),
        "{}",
        program.read_output()
    );
}

#[test]
fn a_simulator_that_is_killed_repeatedly_produces_the_same_model() {
    let env = create_eight_round_environment();
    env.start_simulator("uninterrupted", "").expect_success();
    env.block_completion();
    for round in [1, 3, 5, 8] {
        let killed = env.start_simulator("run", "");
        wait_for_round(&env, round, &killed);
    }
    env.unblock_completion();
    let committed = env.read_metrics("run")["rounds"].clone();
    env.start_simulator("run", "").expect_success();
    assert_eq!(
        env.compute_digest("run"),
        env.compute_digest("uninterrupted")
    );
    assert_eq!(env.read_metrics("run")["rounds"], committed);
    assert_eq!(
        env.read_metrics("run")["final"],
        env.read_metrics("uninterrupted")["final"]
    );
    let output = env.start_simulator("run", "").expect_success();
    assert_eq!(find_events(&output, "already_finished").len(), 1);
}

#[test]
fn clients_reconnect_after_the_coordinator_gets_sigkill_sigterm_or_sigint() {
    let env = create_eight_round_environment();
    env.start_simulator("uninterrupted", "").expect_success();
    env.block_completion();
    let killed = env.start_server("");
    let clients = env.start_clients(0..5);
    wait_for_round(&env, 1, &killed);
    drop(killed);
    for signal in ["TERM", "INT"] {
        let stopped = env.start_server("");
        stopped.send_signal(signal);
        stopped.expect_error(&["signal", "fed-server --config run.toml"]);
    }
    env.unblock_completion();
    env.start_server("").expect_success();
    clients
        .into_iter()
        .for_each(|client| drop(client.expect_success()));
    assert_eq!(
        env.compute_digest("run"),
        env.compute_digest("uninterrupted")
    );
}

#[test]
fn changed_flags_and_corrupt_state_are_reported_and_the_run_still_resumes() {
    let env = create_eight_round_environment();
    env.start_simulator("uninterrupted", "").expect_success();
    env.block_completion();
    let first = env.start_simulator("run", "");
    wait_for_round(&env, 1, &first);
    first.send_signal("STOP");
    env.start_simulator("run", "")
        .expect_error(&["another process", "--out NEW_DIR"]);
    drop(first);
    env.unblock_completion();

    env.start_simulator("run", "--local-epochs 7")
        .expect_error(&["training.epochs"]);
    env.start_simulator("run", "--seed 1")
        .expect_error(&["--seed was 0"]);
    let (sample, backup) = (
        env.get_path("corpus/1/corpus-1-1-HUMAN.csv"),
        env.get_path("backup"),
    );
    fs::rename(&sample, &backup).unwrap();
    env.start_simulator("run", "").expect_error(&["--data was"]);
    fs::rename(backup, sample).unwrap();

    let blobs = fs::read_dir(env.get_path("run/state/blobs"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let oldest_blob = blobs
        .min_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap();
    for file in [
        env.get_path("run/state/checkpoint.json"),
        env.get_path("run/state/run.json"),
        oldest_blob,
    ] {
        let original = fs::read(&file).unwrap();
        let mut corrupt = original.clone();
        corrupt[original.len() / 2] ^= 1;
        fs::write(&file, corrupt).unwrap();
        env.start_simulator("run", "")
            .expect_error(&[file.file_name().unwrap().to_str().unwrap()]);
        fs::write(&file, original).unwrap();
    }

    let checkpoint = env.get_path("run/state/checkpoint.json");
    let original = fs::read_to_string(&checkpoint).unwrap();
    fs::write(
        &checkpoint,
        original.replacen(r#""version":1"#, r#""version":2"#, 1),
    )
    .unwrap();
    env.start_simulator("run", "")
        .expect_error(&["checkpoint.json", "version 2"]);
    fs::write(&checkpoint, original).unwrap();

    if cfg!(target_os = "linux") {
        let next_commit = env.get_path("run/state/checkpoint.json.partial");
        fs::remove_file(&next_commit).ok();
        std::os::unix::fs::symlink("/dev/full", next_commit).unwrap();
        env.start_simulator("run", "").expect_error(&[
            "checkpoint.json",
            "No space left on device",
            "fed-sim run --data corpus",
        ]);
    }
    env.start_simulator("run", "").expect_success();
    assert_eq!(
        env.compute_digest("run"),
        env.compute_digest("uninterrupted")
    );
}

#[test]
fn a_client_that_has_contributed_does_not_join_a_new_run() {
    let env = create_eight_round_environment();
    let first = env.start_server("--fraction 1 --rounds 1000");
    let clients = env.start_clients(0..5);
    wait_for_round(&env, 1, &first);
    drop(first);
    fs::remove_dir_all(env.get_path("run")).unwrap();
    let _second = env.start_server("");
    clients
        .into_iter()
        .for_each(|client| client.expect_error(&["new run"]));
}

#[test]
fn the_spent_privacy_budget_survives_a_crash() {
    let env = TestEnvironment::new(3, |config| {
        set_single_round(config);
        config.federation.rounds = 1000;
    });
    let read_spent = || env.read_metrics("run")["privacy"]["epsilon_spent"].as_f64();
    let killed = env.start_server("--epsilon 4");
    let clients = env.start_clients(0..3);
    wait_for_round(&env, 1, &killed);
    drop((killed, clients));
    let before = read_spent().unwrap();
    fs::remove_file(env.get_path("run/metrics.json")).unwrap();
    let _resumed = env.start_server("--epsilon 4");
    assert!(wait_until(|| read_spent().is_some()));
    assert!(before > 0.0 && read_spent().unwrap() >= before);
}

/// Rewrites the manifest of the run in `run` as another release would have written it.
fn edit_manifest(env: &TestEnvironment, edit: impl FnOnce(&mut Value)) {
    let path = env.get_path("run/state/run.json");
    let mut envelope: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut envelope["content"]);
    envelope["checksum"] = Digest::from_bytes(envelope["content"].to_string().as_bytes())
        .to_hex()
        .into();
    fs::write(path, envelope.to_string()).unwrap();
}

#[test]
fn a_run_resumes_under_the_defaults_and_keys_of_the_release_that_started_it() {
    let env = TestEnvironment::new(3, set_single_round);
    let config = format!(
        "model = {{ shipped = false, backbone = {:?}, key_encoder = 'plain' }}\nfederation.fraction = 1.0\n",
        env.config.model.backbone
    );
    fs::write(env.get_path("run.toml"), &config).unwrap();
    drop(env.start_server("--clients 3 --rounds 1"));
    // That release ran one round by default, had the key `obsolete`, and lacked `proximal`.
    edit_manifest(&env, |manifest| {
        let defaults = &mut manifest["defaults"]["default"];
        let text =
            defaults
                .as_str()
                .unwrap()
                .replacen("\nrounds = ", "\nrounds = 1\nobsolete = ", 1);
        *defaults = text.replacen("\nproximal = ", "\n# ", 1).into();
        let settings = manifest["settings"].as_object_mut().unwrap();
        settings.remove("training.proximal").unwrap();
        settings.insert("federation.obsolete".into(), 5.into());
    });

    let start_server = |flags: &str| {
        env.start_program(&format!(
            "fed-server --listen 127.0.0.1:0 --out run {flags}"
        ))
    };
    let current_default = RunConfig::default().federation.rounds;
    start_server(&format!(
        "--config run.toml --clients 3 --rounds {current_default}"
    ))
    .expect_error(&["federation.rounds was 1"]);
    start_server("--config run.toml").expect_error(&["federation.clients was 3"]);
    fs::write(
        env.get_path("other.toml"),
        config + "training.proximal = 0.5",
    )
    .unwrap();
    start_server("--config other.toml --clients 3")
        .expect_error(&["training.proximal was not set"]);

    let server = env.start_server("--clients 3");
    let _clients = env.start_clients(0..3);
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
}
