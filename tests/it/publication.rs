//! Which model a run publishes, who receives it, and when the run counts as a success.

use std::fs;

use fed_config::RunConfig;
use fed_keystrokes::Synthetic;
use fed_model::{Model, SecretKey};
use fed_training::ValidationSet;

use crate::harness::{MockClient, Program, TestEnvironment, find_events, set_single_round};

fn start_all_clients(env: &TestEnvironment, flags: &str) -> Program {
    env.start_program(&format!(
        "fed-client --data shards --server 127.0.0.1:{} {flags}",
        env.port
    ))
}

fn save_pretrained_model(env: &TestEnvironment) {
    Model::load_pretrained()
        .unwrap()
        .save(&env.get_path("initial/model"))
        .unwrap();
}

#[test]
fn worse_final_model_is_replaced_by_the_initial_model() {
    let env = TestEnvironment::new(12, |config| {
        (config.federation.rounds, config.federation.fraction) = (1, 0.25);
        config.training.learning_rate = 0.5;
        (config.federation.max_change, config.federation.clip_norm) = (10.0, 1e4);
    });
    save_pretrained_model(&env);
    let server = env.start_server("--model initial/model");
    start_all_clients(&env, "--out client").expect_success();
    let output = server.expect_success();
    for expected in [
        "validation of the initial model: false accepts",
        "validation of the final model: false accepts",
        "published: the initial model, because the final model is worse",
    ] {
        assert!(output.contains(expected), "{output}");
    }
    let validation = &env.read_metrics("run")["validation"];
    assert_eq!(validation["published"], "initial");
    let get_eer = |model: &str| validation[model]["eer"].as_f64().unwrap();
    assert!(get_eer("final") > get_eer("initial") + 0.1, "{validation}");
    for out in ["run", "client"] {
        assert_eq!(env.compute_digest(out), env.compute_digest("initial"));
    }
}

#[test]
fn validation_scores_equal_those_of_verify() {
    let env = TestEnvironment::new(3, |_| {});
    save_pretrained_model(&env);
    let shape = Synthetic {
        users: 2,
        samples_per_user: 5..=5,
        keys_per_sample: 400..=400,
        ..Synthetic::default()
    };
    let (mut train, mut held_out) = shape.generate().split_by_time();
    train.users.truncate(1);
    // The second probe ends with another user's typing, so one segment decides its score.
    let impostor = held_out.users.remove(1).samples.remove(0);
    let mut mixed = held_out.users[0].samples[0].clone();
    mixed.presses.extend(&impostor.presses[1..200]);
    held_out.users[0].samples.push(mixed);
    fed_datasets::write_lsia(&train, &env.get_path("enrolment")).unwrap();
    fed_datasets::write_lsia(&held_out, &env.get_path("probes")).unwrap();

    env.start_program("fed-client enroll --data enrolment/1 --model initial --profile user.json")
        .expect_success();
    let trials = ValidationSet::new(&train, &held_out, &SecretKey::from_corpus(&train));
    let margins = trials
        .compute_margins(&env.load_model("initial"))
        .unwrap()
        .genuine;
    let output = env
        .start_program("fed-client verify --json --profile user.json probes/1")
        .expect_status(1);
    let verdicts = output
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let scores: Vec<f64> = verdicts
        .filter_map(|verdict| verdict["score"].as_f64())
        .collect();
    assert_eq!(scores.len(), 2, "{output}");
    for (score, margin) in scores.iter().zip(margins) {
        assert!(
            (score - f64::from(margin)).abs() < 0.01,
            "{margin} for {score}"
        );
    }
}

#[test]
fn statistics_need_twenty_clients_and_repeat_bit_for_bit() {
    let env = TestEnvironment::new(40, |config| {
        (
            config.federation.rounds,
            config.federation.aggregate_metrics,
        ) = (0, false);
    });
    save_pretrained_model(&env);
    let output = env
        .start_simulator("few", "--model initial --clients 19")
        .expect_success();
    assert_eq!(find_events(&output, "step_skipped").len(), 1, "{output}");
    assert!(env.read_metrics("few")["closing"]["skipped"].is_string());
    assert_eq!(env.read_metrics("few")["closing"]["clients"], 0);
    assert_eq!(env.compute_digest("few"), env.compute_digest("initial"));

    let server = env.start_server("--model initial");
    start_all_clients(&env, "--out client").expect_success();
    server.expect_success();
    env.start_simulator("repeated", "--model initial")
        .expect_success();
    assert_eq!(env.read_metrics("run")["closing"]["clients"], 40);
    assert_ne!(env.compute_digest("run"), env.compute_digest("initial"));
    for out in ["client", "repeated"] {
        assert_eq!(env.compute_digest(out), env.compute_digest("run"));
    }
}

#[test]
fn differential_privacy_skips_sums_that_noise_dominates() {
    let env = TestEnvironment::new(20, |config| config.federation.fraction = 0.15);
    // No client joins this coordinator, so it reports the requirement before any round.
    let budget = env
        .start_server("--epsilon 1")
        .wait_for_event("privacy_budget");
    assert_eq!(budget["clients"], 20);
    assert!(budget["required"].as_u64().unwrap() > 20, "{budget}");

    env.start_simulator("tight", "--epsilon 1").expect_success();
    let metrics = env.read_metrics("tight");
    assert_eq!(metrics["closing"]["clients"], 0);
    assert_eq!(metrics["validation"]["published"], "initial");
    for skipped in [
        &metrics["rounds"][0]["loss"],
        &metrics["closing"]["false_rejects"],
        &metrics["validation"]["final"],
    ] {
        assert!(skipped.is_null(), "{metrics}");
    }
    assert!(
        env.compute_weight_delta("tight")
            .iter()
            .all(|&change| change == 0.0)
    );
    assert_eq!(metrics["final"], metrics["initial"]);

    env.start_simulator("loose", "--epsilon 1000")
        .expect_success();
    let metrics = env.read_metrics("loose");
    assert_eq!(metrics["closing"]["clients"], 20);
    assert!(metrics["validation"]["final"]["eer"].is_f64(), "{metrics}");
}

#[test]
fn failed_statistics_step_is_an_error_also_on_a_rerun() {
    let env = TestEnvironment::new(20, |config| {
        (
            config.federation.rounds,
            config.federation.aggregate_metrics,
        ) = (0, false);
    });
    let server = env.start_server("");
    start_all_clients(&env, "--min-cohort 21").expect_success();
    server.expect_error(&["the population statistics step has no result"]);
    assert!(env.read_metrics("run")["closing"]["error"].is_string());
    env.start_program("fed-server --config run.toml --listen 127.0.0.1:0 --out run")
        .expect_error(&["the population statistics step has no result"]);
}

#[test]
fn a_rerun_whose_model_is_missing_is_an_error() {
    let env = TestEnvironment::new(3, set_single_round);
    env.start_simulator("run", "").expect_success();
    fs::remove_dir_all(env.get_path("run/model")).unwrap();
    env.start_simulator("run", "").expect_error(&["run/model"]);
}

#[test]
fn a_client_that_stopped_in_the_last_step_gets_the_model_when_it_returns() {
    let env = TestEnvironment::new(4, |config| {
        set_single_round(config);
        config.federation.timeouts.rejoin_seconds = 0.0;
    });
    let server = env.start_server("");
    let _clients = env.start_clients(1..4);
    MockClient::join_run(&env, "client-000")
        .prepare_upload(0.0)
        .unwrap();
    let output = server.expect_success();
    assert_eq!(find_events(&output, "model_not_saved")[0]["clients"], 1);

    env.write_config("run.toml", |config| {
        config.federation.timeouts.rejoin_seconds = 1000.0
    });
    let server = env.start_server("");
    env.start_client(0, "--out late").expect_success();
    server.expect_success();
    assert_eq!(env.compute_digest("late"), env.compute_digest("run"));
    assert_eq!(
        fs::read_dir(env.get_path("run/state/blobs"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn round_metrics_from_a_part_of_the_enrolment_are_marked_as_estimates() {
    let env = TestEnvironment::new(3, |config: &mut RunConfig| {
        set_single_round(config);
        config.federation.rounds = 2;
    });
    let get_flags =
        |out: &str| [0, 1].map(|round| env.read_metrics(out)["rounds"][round]["estimated"] == true);
    env.start_simulator("small", "").expect_success();
    assert_eq!(get_flags("small"), [false, false]);

    let shape = Synthetic {
        users: 3,
        samples_per_user: 45..=45,
        keys_per_sample: 1000..=1000,
        ..Synthetic::default()
    };
    fs::remove_dir_all(env.get_path("corpus")).unwrap();
    fed_datasets::write_lsia(&shape.generate(), &env.get_path("corpus")).unwrap();
    let output = env.start_simulator("large", "").expect_success();
    assert_eq!(get_flags("large"), [true, false]);
    assert_eq!(output.matches("(estimated)").count(), 1, "{output}");
}
