//! `fed-sim reproduce`.

use std::fs;

use fed_config::RunConfig;
use fed_keystrokes::Synthetic;
use serde_json::Value;

use crate::harness::{Program, TestEnvironment, parse_log};

/// Four users, with the paper's method and the default one on the test backbone.
fn create_environment() -> TestEnvironment {
    let mut env = TestEnvironment::new(4, |config| config.central.epochs = 1);
    env.write_config("embedding.toml", |_| {});
    let mut paper = RunConfig::get_peer_preset();
    paper.model.backbone = env.config.model.backbone.clone();
    (paper.central.epochs, paper.training.epochs) = (1, 1);
    env.config = paper;
    env.write_config("run.toml", |_| {});
    env
}

fn start_reproduce(env: &TestEnvironment, out: &str, flags: &str) -> Program {
    env.start_program(&format!("fed-sim reproduce --data corpus --config run.toml --default-config embedding.toml --rounds 1 --clients 4 --out {out} {flags}"))
}

fn read_text(env: &TestEnvironment, file: &str) -> String {
    fs::read_to_string(env.get_path(file)).unwrap()
}

fn read_json(env: &TestEnvironment, file: &str) -> Value {
    serde_json::from_str(&read_text(env, file)).unwrap()
}

#[test]
fn one_command_fills_both_tables_and_the_report() {
    let env = create_environment();
    let name = "<img src=x>";
    let mut corpus = Synthetic {
        users: 4,
        samples_per_user: 10..=10,
        keys_per_sample: 30..=30,
        ..Synthetic::default()
    }
    .generate();
    corpus.users[0].name = name.into();
    fs::remove_dir_all(env.get_path("corpus")).unwrap();
    fed_datasets::write_lsia(&corpus, &env.get_path("corpus")).unwrap();
    let output = start_reproduce(&env, "out", "").expect_success();
    let log = parse_log(&output);
    let find_index = |field| {
        log.iter()
            .position(|entry| !entry[field].is_null())
            .unwrap()
    };
    assert!(find_index("estimated_seconds") < find_index("trial_number"));
    assert_eq!(log[find_index("trial_number")]["trial_count"], 15);

    let results = read_json(&env, "out/results.json");
    for (table, methods) in [
        (
            "central",
            "charbert default lda lstm lstm_charbert lstm_tempcharbert manhattan svm tempcharbert tempcharbert_smooth",
        ),
        (
            "federated",
            "charbert default tempcharbert tempcharbert_by_user tempcharbert_smooth",
        ),
    ] {
        assert_eq!(
            results[table].as_object().unwrap().len(),
            methods.split(' ').count()
        );
        for method in methods.split(' ') {
            for metric in ["accuracy", "eer_closed", "eer", "eer_per_user"] {
                assert!((0.0..=1.0).contains(&results[table][method][metric].as_f64().unwrap()));
            }
            assert!(
                read_text(&env, &format!("out/tables/{table}.csv"))
                    .contains(&format!("\n{method},"))
            );
        }
    }
    let run = env.read_metrics("out/runs/federated-default-seed-0");
    assert_eq!(results["federated"]["default"], run["final"]);

    let page = read_text(&env, "out/report.html");
    for plot in ["det", "by-round", "by-length", "tsne"] {
        assert!(
            page.contains(&read_text(&env, &format!("out/plots/{plot}.svg"))),
            "{plot}"
        );
    }
    for expected in [
        "90.14%",
        "The default model",
        "&lt;img src=x&gt;",
        results["data"]["digest"].as_str().unwrap(),
    ] {
        assert!(page.contains(expected), "{expected}");
    }
    assert!(!page.contains(name));
}

#[test]
fn a_killed_run_resumes_to_the_same_metrics() {
    let (env, flags) = (create_environment(), "--methods tempcharbert,lda --seeds 2");
    start_reproduce(&env, "uninterrupted", flags).expect_success();
    let killed = start_reproduce(&env, "resumed", flags);
    killed.wait_for_entry(|entry| entry["trial_number"] == 3);
    drop(killed);
    let output = start_reproduce(&env, "resumed", flags).expect_success();
    let is_plan = |entry: &Value| entry["completed_count"].as_u64() >= Some(2);
    assert!(parse_log(&output).iter().any(is_plan), "{output}");
    let is_repeated =
        |entry: &Value| entry["experiment"] == "central/tempcharbert" && entry["seed"] == 0;
    assert!(!parse_log(&output).iter().any(is_repeated), "{output}");

    let [uninterrupted, resumed] =
        ["uninterrupted", "resumed"].map(|out| read_json(&env, &format!("{out}/results.json")));
    assert_eq!(
        [&uninterrupted["central"], &uninterrupted["federated"]],
        [&resumed["central"], &resumed["federated"]]
    );
    let seeds = &uninterrupted["details"]["central"]["tempcharbert"]["seeds"];
    let get_eer = |metrics: &Value| metrics["eer"].as_f64().unwrap();
    assert_ne!(seeds[0]["figures"], seeds[1]["figures"]);
    assert_eq!(
        get_eer(&uninterrupted["central"]["tempcharbert"]),
        (get_eer(&seeds[0]["figures"]) + get_eer(&seeds[1]["figures"])) / 2.0
    );
}

#[test]
fn results_of_other_data_or_configs_are_never_mixed_or_replaced() {
    let env = create_environment();
    start_reproduce(&env, "out", "--methods central/charbert").expect_success();
    let before = read_text(&env, "out/results.json");

    env.write_config("run.toml", |config| config.central.epochs = 2);
    start_reproduce(&env, "out", "").expect_error(&["different config", "--out NEW_DIR"]);
    fs::remove_dir_all(env.get_path("corpus/1")).unwrap();
    start_reproduce(&env, "out", "").expect_error(&["different data"]);
    fs::write(env.get_path("out/trials/central-charbert-seed-0.json"), "{").unwrap();
    start_reproduce(&env, "out", "").expect_error(&["central-charbert-seed-0.json", "remove it"]);
    fs::remove_dir_all(env.get_path("out/trials")).unwrap();
    start_reproduce(&env, "out", "").expect_error(&["report.html", "--out NEW_DIR"]);
    assert_eq!(read_text(&env, "out/results.json"), before);
}
