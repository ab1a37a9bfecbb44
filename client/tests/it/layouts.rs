//! A Dvorak user who is enrolled by character and then recorded by physical position.

use std::fs;

use fed_keystrokes::{Key, Sample};
use serde_json::Value;
use tempfile::TempDir;

use crate::{create_command, create_events, generate_corpus};

const DVORAK: &str = "',.pyfgcrlaoeuidhtns;qjkxbmwvz";
const QWERTY: &str = "qwertyuiopasdfghjkl;zxcvbnm,./";

/// Writes event lines with virtual-key numbers, or with the W3C codes of a Dvorak keyboard.
fn write_events(home: &TempDir, name: &str, samples: &[Sample], is_by_position: bool) {
    let format_event = |mut event: Value| {
        let key = Key(event["code"].as_u64().unwrap() as u8);
        let index = key
            .to_character()
            .and_then(|character| DVORAK.find(character));
        if let Some(index) = index.filter(|_| is_by_position) {
            event["code"] = match QWERTY.as_bytes()[index] {
                b';' => "Semicolon".into(),
                b',' => "Comma".into(),
                b'.' => "Period".into(),
                b'/' => "Slash".into(),
                letter => format!("Key{}", char::from(letter).to_ascii_uppercase()).into(),
            };
        }
        format!("{event}\n")
    };
    let lines: String = create_events(samples, 0.0)
        .into_iter()
        .map(format_event)
        .collect();
    fs::write(home.path().join(name), lines).unwrap();
}

#[test]
fn positions_are_converted_to_the_enrolled_characters() {
    let (home, corpus) = (TempDir::new().unwrap(), generate_corpus());
    let (enrolment, later) = corpus.users[0].split_by_time();
    write_events(&home, "enrolment.jsonl", enrolment, false);
    write_events(&home, "characters.jsonl", later, false);
    write_events(&home, "positions.jsonl", later, true);
    write_events(&home, "impostor.jsonl", &corpus.users[1].samples[..4], true);
    let run_with_input = |arguments: &str, input: &str| {
        let input = fs::File::open(home.path().join(input)).unwrap();
        let output = create_command(&home, arguments)
            .stdin(input)
            .output()
            .unwrap();
        assert!(output.status.success(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run_with_input(
        "enroll --data enrolment.jsonl --profile profiles/ana.json",
        "enrolment.jsonl",
    );

    for command in [
        "verify --profile profiles/ana.json",
        "identify --profiles profiles",
    ] {
        let [expected, converted] = ["characters.jsonl", "positions.jsonl"]
            .map(|name| run_with_input(&format!("{command} {name}"), name).replace(name, ""));
        assert_eq!(converted, expected);
    }
    let watch = "watch --profile profiles/ana.json";
    let decisions = run_with_input(watch, "positions.jsonl");
    assert!(
        decisions.lines().last().unwrap().contains("trusted"),
        "{decisions}"
    );
    assert!(run_with_input(watch, "impostor.jsonl").contains("locked"));
    run_with_input(
        "enroll --add --data positions.jsonl --profile profiles/ana.json",
        "positions.jsonl",
    );
}
