//! `--set`, provenance, `sweep`, `compare` and `eval --scores`.

use std::fs;

use fed_biometrics::ScoreTable;
use serde_json::{Value, json};

use crate::harness::{TestEnvironment, find_events, set_single_round};

const SWEEP: &str = "fed-sim sweep --data corpus --config run.toml --set training.learning_rate=0.001,0.01 --seeds 2";

fn create_environment() -> TestEnvironment {
    TestEnvironment::new(3, set_single_round)
}

/// The last line of a successful command's output, as JSON.
fn read_json_result(env: &TestEnvironment, command: &str) -> Value {
    let output = env.start_program(command).expect_success();
    serde_json::from_str(output.lines().last().unwrap()).unwrap()
}

#[test]
fn set_gives_the_model_of_an_edited_file_and_the_run_records_its_inputs() {
    let env = create_environment();
    env.write_config("edited.toml", |config| {
        config.training.learning_rate = 0.002
    });
    env.start_simulator("edited", "--config edited.toml --seed 4")
        .expect_success();
    env.start_simulator("set", "--set training.learning_rate=0.002 --seed 4")
        .expect_success();
    assert_eq!(env.compute_digest("set"), env.compute_digest("edited"));

    let metrics = env.read_metrics("set");
    assert_eq!(metrics["config"]["training"]["learning_rate"], 0.002);
    assert_eq!(
        metrics["config"]["federation"]["server_optimizer"],
        "fedavg"
    );
    assert_eq!(metrics["seed"], 4);
    assert_eq!(metrics["program_version"], env!("CARGO_PKG_VERSION"));
    env.start_program(
        "fed-sim train --data corpus --config run.toml --set central.epochs=0 --out central",
    )
    .expect_success();
    let central = env.read_metrics("central");
    assert_eq!(central["recipe"]["central"]["epochs"], 0);
    assert_eq!(
        central["data_digest"].as_str().unwrap(),
        metrics["data"]["digest"]
    );
    let rows = read_json_result(&env, "fed-sim compare set central --json");
    assert_eq!(
        [
            &rows[0]["settings"]["command"],
            &rows[1]["settings"]["command"]
        ],
        ["train", "run"]
    );

    env.start_simulator("set", "--seed 4")
        .expect_error(&["training.learning_rate"]);
    env.start_simulator("both", "--rounds 1 --set federation.rounds=2")
        .expect_error(&["--rounds", "--set"]);
}

#[test]
fn every_command_with_a_config_applies_set() {
    let env = create_environment();
    for command in [
        "run",
        "sweep",
        "split --out split",
        "train",
        "pretrain --out pretrained",
        "bench",
        "reproduce",
    ] {
        env.start_program(&format!("fed-sim {command} --set training.batch=0"))
            .expect_error(&["training.batch is 0"]);
    }
    env.start_program("fed-server --set training.batch=0")
        .expect_error(&["training.batch is 0"]);
    assert!(!env.get_path("runs").exists());
}

#[test]
fn shards_and_resumption_give_the_runs_of_one_sweep() {
    let env = create_environment();
    let compare = |out: &str| read_json_result(&env, &format!("fed-sim compare {out} --json"));
    let list_results = |out: &str| -> Vec<(String, Value)> {
        let rows = compare(out);
        let directories = rows
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|row| row["directories"].as_array().unwrap());
        let directories = directories.map(|directory| directory.as_str().unwrap());
        directories
            .map(|directory| {
                (
                    env.compute_digest(directory),
                    env.read_metrics(directory)["rounds"][0]["seconds"].clone(),
                )
            })
            .collect()
    };
    env.start_program(&format!("{SWEEP} --jobs 2 --out whole"))
        .expect_success();
    let shards =
        [0, 2].map(|index| env.start_program(&format!("{SWEEP} --shard {index}/3 --out parts")));
    shards
        .into_iter()
        .for_each(|shard| drop(shard.expect_success()));
    let partial = list_results("parts");
    assert_eq!(partial.len(), 3);

    env.start_program(&format!("{SWEEP} --out parts"))
        .expect_success();
    let resumed = list_results("parts");
    // A run that was repeated would have another duration.
    assert!(partial.iter().all(|result| resumed.contains(result)));
    let [whole, resumed] = [list_results("whole"), resumed]
        .map(|results| Vec::from_iter(results.into_iter().map(|(digest, _)| digest)));
    assert_eq!(whole, resumed);
    assert_eq!(std::collections::BTreeSet::from_iter(&whole).len(), 4);
    assert_eq!(
        compare("whole")[1]["settings"],
        json!({ "training.learning_rate": 0.01 })
    );

    let mut changed = env.start_program(&format!("{SWEEP} --rounds 2 --out parts"));
    changed.wait_for_exit(2);
    assert_eq!(find_events(&changed.read_stderr(), "run_failed").len(), 4);
}

#[test]
fn compare_estimates_each_configuration_from_metrics_files_alone() {
    let env = create_environment();
    for (name, label, seed, accuracies) in [
        ("a0", "<b>50%_&", 0, [0.2, 0.5]),
        ("a1", "<b>50%_&", 1, [0.45, 0.52]),
        ("copy-of-a1", "<b>50%_&", 1, [0.45, 0.52]),
        ("b0", "=1+1", 0, [0.1, 0.3]),
    ] {
        let metrics = json!({
            "version": 1, "seed": seed, "config": { "model": { "backbone": label } }, "data": { "digest": "d" },
            "rounds": accuracies.map(|accuracy| json!({ "accuracy": accuracy })),
            "final": { "accuracy": accuracies[1], "eer": 0.1, "eer_closed": 0.1, "eer_per_user": 0.1 },
            "det_curve": [[0.01, 0.5], [0.1, 0.1]],
        });
        fs::create_dir_all(env.get_path("study").join(name)).unwrap();
        fs::write(
            env.get_path("study").join(name).join("metrics.json"),
            metrics.to_string(),
        )
        .unwrap();
    }
    let rows = read_json_result(&env, "fed-sim compare study study/a0 --target 0.4 --json");
    assert_eq!([&rows[0]["runs"], &rows[1]["runs"]], [2, 1]);
    let [low, high] = [0, 1].map(|bound| rows[0]["accuracy"]["interval"][bound].as_f64().unwrap());
    assert!(
        (low - 0.38294).abs() < 1e-5 && (high - 0.63706).abs() < 1e-5,
        "{rows}"
    );
    assert_eq!(rows[0]["rounds_to_target"]["mean"], 1.5);
    assert_eq!(
        rows[1]["accuracy"],
        json!({ "mean": 0.3, "interval": null })
    );
    assert_eq!(
        [&rows[1]["rounds_to_target"], &rows[1]["runs_at_target"]],
        [&Value::Null, &json!(0)]
    );

    for (flag, expected) in [
        ("--csv", "\n'=1+1,1,0.3,,,"),
        (
            "--latex",
            "\n$<$b$>$50\\%\\_\\& & 2 & 51.00\\% [38.29\\%, 63.71\\%] & ",
        ),
        ("--out page", "51.00% [38.29%, 63.71%]"),
    ] {
        let output = env
            .start_program(&format!("fed-sim compare study {flag}"))
            .expect_success();
        assert!(output.contains(expected), "{output}");
    }
    let page = fs::read_to_string(env.get_path("page/comparison.html")).unwrap();
    assert!(
        page.matches("<svg").count() == 2 && !page.contains("<b>"),
        "{page}"
    );

    fs::write(env.get_path("study/b0/metrics.json"), "{").unwrap();
    env.start_program("fed-sim compare study")
        .expect_error(&["b0/metrics.json"]);
    env.start_program("fed-sim compare corpus")
        .expect_error(&["no metrics.json"]);
}

#[test]
fn exported_scores_give_the_printed_metrics() {
    let env = create_environment();
    let report = read_json_result(
        &env,
        "fed-sim eval --data corpus --scores scores.csv --json",
    );
    let text = fs::read_to_string(env.get_path("scores.csv")).unwrap();
    let rows = Vec::from_iter(
        text.lines()
            .skip(1)
            .map(|line| Vec::from_iter(line.split(','))),
    );
    assert!(rows.iter().all(|row| (row[0] == row[2]) == (row[3] == "1")));
    let table = ScoreTable {
        user_count: 3,
        true_labels: (rows.chunks(3))
            .map(|sample| sample.iter().position(|row| row[3] == "1").unwrap())
            .collect(),
        scores: rows.iter().map(|row| row[4].parse().unwrap()).collect(),
    };
    assert_eq!(report["samples"], table.true_labels.len());
    for (name, value) in json!(table.compute_metrics()).as_object().unwrap() {
        assert_eq!(report[name], *value, "{name}");
    }
    env.start_program("fed-sim eval --data corpus --scores run.toml")
        .expect_error(&["not a file of scores"]);
}
