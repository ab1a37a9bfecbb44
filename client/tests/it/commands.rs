use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::*;

/// User `N` has their first twelve samples in `N/`, and the rest in `N-later/`.
pub fn create_home() -> TempDir {
    let home = TempDir::new().unwrap();
    for user in generate_corpus().users {
        for (index, sample) in user.samples.iter().enumerate() {
            let suffix = if index < 12 { "" } else { "-later" };
            let directory = home.path().join(format!("{}{suffix}", user.name));
            fs::create_dir_all(&directory).unwrap();
            fs::write(
                directory.join(format!("{index}.csv")),
                fed_datasets::format_lsia_csv(sample),
            )
            .unwrap();
        }
    }
    home
}

/// The exit status, the lines of standard output that are JSON, and standard error.
pub fn run_client(home: &TempDir, arguments: &str) -> (i32, Vec<Value>, String) {
    let output = create_command(home, arguments).output().unwrap();
    let lines = String::from_utf8(output.stdout).unwrap();
    let lines = lines
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok());
    let stderr = String::from_utf8(output.stderr).unwrap();
    (output.status.code().unwrap(), lines.collect(), stderr)
}

pub fn get_column(lines: &[Value], field: &str) -> Value {
    lines.iter().map(|line| line[field].clone()).collect()
}

#[test]
fn enrol_verify_and_identify() {
    let home = create_home();
    assert_eq!(
        run_client(&home, "enroll --data 1 --profile p/ana.json").0,
        0
    );
    assert_eq!(
        run_client(&home, "enroll --data 2 --profile p/bo.json").0,
        0
    );
    let (status, _, stderr) = run_client(&home, "enroll --data 3 --profile p/ana.json");
    assert!(
        status == 2 && stderr.contains("p/ana.json --add"),
        "{stderr}"
    );

    let verify = |paths| {
        run_client(
            &home,
            &format!("verify --profile p/ana.json --json {paths}"),
        )
    };
    assert_eq!(verify("1-later").0, 0);
    let (status, lines, _) = verify("3-later/12.csv ./1-later/13.csv 1/0.csv");
    assert_eq!(status, 1);
    assert_eq!(
        get_column(&lines, "path"),
        json!(["3-later/12.csv", "./1-later/13.csv", "1/0.csv"])
    );
    assert_eq!(get_column(&lines, "accepted"), json!([false, true, false]));
    assert!(lines[2]["reason"].as_str().unwrap().contains("replay"));
    let (status, lines, _) = verify("absent.csv 1-later/13.csv");
    assert_eq!(
        (status, get_column(&lines, "accepted")),
        (2, json!([false, true]))
    );

    let samples = "2-later/12.csv 3-later/12.csv 1-later/12.csv";
    let (status, lines, _) = run_client(&home, &format!("identify --profiles p --json {samples}"));
    assert_eq!(
        (status, get_column(&lines, "user")),
        (0, json!(["bo", null, "ana"]))
    );

    assert_eq!(
        run_client(&home, "enroll --data 1-later --profile p/ana.json --add").0,
        0
    );
    assert!(verify("1-later/13.csv").1[0]["reason"].is_string());
    assert_eq!(
        run_client(&home, "enroll --data 3 --profile p/ana.json --replace").0,
        0
    );
    assert_eq!(verify("3-later/12.csv").0, 0);
}

#[test]
fn watch_streams_decisions_and_skips_invalid_lines() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let mut command = create_command(&home, "watch --profile ana.json --log-format json");
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut watch = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut input = watch.stdin.take().unwrap();
    let output = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut output = output.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());

    let users = generate_corpus().users;
    let takeover = [&users[0].samples[12..14], &users[1].samples[12..]].concat();
    writeln!(
        input,
        "secret\n{{\"type\": \"down\"}}\n\n{}",
        "x".repeat(20_000)
    )
    .unwrap();
    for event in create_events(&takeover, 0.0) {
        writeln!(input, "{event}\r").unwrap();
        if event["type"] == "down" {
            // Auto-repeat, and the release of a key that was never down.
            writeln!(input, "{event}").unwrap();
            writeln!(
                input,
                "{}",
                json!({"type": "up", "code": "F7", "time": get_event_time(&event)})
            )
            .unwrap();
        }
    }
    writeln!(input, r#"{{"type": "reset"}}"#).unwrap();
    let mut state_at =
        |keys: u64| output.find(|line| line["keys"] == keys).unwrap()["state"].take();
    assert_eq!(state_at(200), "trusted");
    assert_eq!(state_at(450), "locked");
    drop(input);
    assert_eq!(output.last().unwrap()["state"], "unsure");
    let ended = watch.wait_with_output().unwrap();
    let stderr = String::from_utf8(ended.stderr).unwrap();
    assert!(ended.status.success());
    assert!(
        stderr.contains(r#""line_number":1,"#) && !stderr.contains("secret"),
        "{stderr}"
    );
}

#[test]
fn add_needs_matching_typing_or_force() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let read_profile = || fs::read(home.path().join("ana.json")).unwrap();
    let original = read_profile();
    let command = "enroll --data 2-later --profile ana.json --add";
    let (status, _, stderr) = run_client(&home, command);
    assert!(status == 2 && stderr.contains("--add --force"), "{stderr}");
    assert_eq!(read_profile(), original);
    assert_eq!(run_client(&home, &format!("{command} --force")).0, 0);
    assert_ne!(read_profile(), original);
    assert_eq!(
        run_client(&home, "enroll --data 2 --profile bo.json --force").0,
        2
    );
}

#[test]
fn verify_reads_subdirectories_and_locates_an_impostor() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let users = generate_corpus().users;
    let mixed = [&users[0].samples[12..], &users[1].samples[..2]].concat();
    let presses = mixed.into_iter().flat_map(|s| s.presses).collect();
    let directory = home.path().join("1-later/a/b");
    fs::create_dir_all(&directory).unwrap();
    fs::write(
        directory.join("mixed.csv"),
        fed_datasets::format_lsia_csv(&Sample { presses }),
    )
    .unwrap();
    let (status, lines, _) = run_client(&home, "verify --profile ana.json --json 1-later");
    assert_eq!(
        (status, get_column(&lines, "accepted")),
        (1, json!([false, true, true, true]))
    );
    assert_eq!(lines[0]["path"], "1-later/a/b/mixed.csv");
    let first_key = lines[0]["mismatch"]["first_key"].as_u64().unwrap();
    assert!((280..=360).contains(&first_key), "{first_key}");
}

#[test]
fn a_model_flag_that_would_be_ignored_is_an_error() {
    let home = create_home();
    assert_eq!(
        run_client(&home, "enroll --data 1 --profile p/ana.json").0,
        0
    );
    let backbone = home.path().join("backbone");
    fed_model::write_test_backbone(&backbone).unwrap();
    let mut config = fed_config::RunConfig::default();
    config.model.pretrained = false;
    config.model.backbone = backbone.display().to_string();
    let other = fed_model::Model::build_initial(&config, None, &[], 0).unwrap();
    other.save(&home.path().join("other")).unwrap();
    for command in [
        "verify --profile p/ana.json 1-later",
        "identify --profiles p 1-later",
        "watch --profile p/ana.json",
        "enroll --data 1-later --profile p/ana.json --add",
    ] {
        let (status, _, stderr) = run_client(&home, &format!("{command} --model other"));
        assert!(
            status == 2 && stderr.contains("--model other holds"),
            "{stderr}"
        );
    }
    let stored = fs::read_dir(home.path().join("share/keystroke-federation/models"));
    let stored = stored.unwrap().next().unwrap().unwrap().path();
    let mut command = create_command(&home, "verify --profile p/ana.json 1-later --model");
    assert!(command.arg(stored).output().unwrap().status.success());
}
