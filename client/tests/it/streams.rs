//! `watch` on a stream that is idle, cannot be parsed, or is taken over.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};

use super::commands::{create_home, run_client};
use super::*;

/// Starts `watch`, sends it typing of the enrolled user, and returns the later decisions.
fn start_watch(home: &TempDir, flags: &str) -> (Child, impl Iterator<Item = Value> + use<>) {
    assert_eq!(run_client(home, "enroll --data 1 --profile ana.json").0, 0);
    let mut command = create_command(home, &format!("watch --profile ana.json{flags}"));
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let mut samples = generate_corpus().users.remove(0).samples.split_off(12);
    samples.truncate(2);
    // No pause may reach the shortest trust timeout.
    for sample in &mut samples {
        sample
            .presses
            .retain(|p| p.flight.is_some_and(|ms| ms.get() < 400));
    }
    let key_count = samples
        .iter()
        .map(|sample| sample.presses.len())
        .sum::<usize>()
        / 5
        * 5;
    for event in create_events(&samples, 0.0) {
        writeln!(child.stdin.as_ref().unwrap(), "{event}").unwrap();
    }
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut decisions = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let last = decisions
        .find(|decision| decision["keys"] == key_count)
        .unwrap();
    assert_eq!(last["state"], "trusted");
    (child, decisions)
}

#[test]
fn trust_expires_while_the_input_is_open_and_silent() {
    let (mut child, mut decisions) = start_watch(&create_home(), " --trust-timeout 3");
    assert_eq!(decisions.next().unwrap()["state"], "unsure");
    assert!(child.wait().unwrap().success());
}

#[test]
fn invalid_lines_end_trust_and_then_the_watch() {
    let (mut child, decisions) = start_watch(&create_home(), "");
    let line = json!({"type": "down", "code": 65, "time": "1000.0"});
    let input = child.stdin.take().unwrap();
    (&input)
        .write_all(format!("{line}\n").repeat(100).as_bytes())
        .unwrap();
    // The input stays open.
    assert_eq!(decisions.last().unwrap()["state"], "unsure");
    assert_eq!(child.wait().unwrap().code(), Some(2));
}

#[test]
fn a_short_stream_that_is_mostly_invalid_is_an_error() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let path = home.path().join("events.jsonl");
    std::fs::write(&path, "a\n{\"type\": \"reset\"}\nb\n").unwrap();
    let mut command = create_command(&home, "watch --profile ana.json");
    let output = command.stdin(std::fs::File::open(path).unwrap()).output();
    assert_eq!(output.unwrap().status.code(), Some(2));
}

/// In each stream the enrolled user types the first 70 keys.
#[test]
fn recorded_streams_end_in_the_expected_state() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let home = TempDir::new().unwrap();
    std::fs::copy(
        fixtures.join("genuine.csv"),
        home.path().join("genuine.csv"),
    )
    .unwrap();
    assert_eq!(
        run_client(&home, "enroll --data genuine.csv --profile ana.json").0,
        0
    );
    for (name, last_trusted_key, expected_state) in [
        // This impostor resembles the user typing 1.6 times slower.
        ("slower-impostor", 80, "locked"),
        ("coarse-clock-impostor", 70, "unsure"),
    ] {
        let input = std::fs::File::open(fixtures.join(format!("{name}.jsonl"))).unwrap();
        let output = create_command(&home, "watch --profile ana.json")
            .stdin(input)
            .output()
            .unwrap();
        let decisions = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        let decisions: Vec<Value> = decisions.map(Result::unwrap).collect();
        let trusted = decisions.iter().rfind(|d| d["state"] == "trusted");
        assert_eq!(trusted.unwrap()["keys"], last_trusted_key, "{name}");
        assert_eq!(decisions.last().unwrap()["state"], expected_state, "{name}");
    }
}
