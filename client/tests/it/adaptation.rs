//! `--keyboard` and `--adapt`.

use std::fs;

use super::commands::{create_home, get_column, run_client};
use super::*;

fn read_profile(home: &TempDir) -> Vec<u8> {
    fs::read(home.path().join("ana.json")).unwrap()
}

#[test]
fn verify_changes_the_profile_only_with_adapt_and_accepted_typing() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let verify = |rest| run_client(&home, &format!("verify --profile ana.json --json {rest}"));
    let original = read_profile(&home);
    assert_eq!((verify("1-later").0, verify("--adapt 2 3").0), (0, 1));
    assert_eq!(read_profile(&home), original);

    let (_, lines, _) = verify("--adapt 1-later/12.csv 1-later/12.csv");
    assert_eq!(get_column(&lines, "accepted"), json!([true, false]));
    assert_eq!(get_column(&lines, "adapted"), json!([true, false]));
    assert_ne!(read_profile(&home), original);
}

#[test]
fn watch_changes_the_profile_only_with_adapt_and_trusted_typing() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let (original, path) = (read_profile(&home), home.path().join("events.jsonl"));
    for (user, flags, expected_state, is_changed) in [
        (0, "", "trusted", false),
        (1, " --adapt", "locked", false),
        (0, " --adapt", "trusted", true),
    ] {
        let events = create_events(&generate_corpus().users[user].samples[12..], 0.0);
        fs::write(
            &path,
            String::from_iter(events.iter().map(|e| format!("{e}\n"))),
        )
        .unwrap();
        let mut command = create_command(&home, &format!("watch --profile ana.json{flags}"));
        let output = command.stdin(fs::File::open(&path).unwrap()).output();
        let stdout = output.unwrap().stdout;
        let decisions = serde_json::Deserializer::from_slice(&stdout).into_iter::<Value>();
        assert_eq!(decisions.last().unwrap().unwrap()["state"], expected_state);
        assert_eq!(read_profile(&home) != original, is_changed, "{user}{flags}");
    }
}

#[test]
fn a_new_keyboard_is_added_only_with_matching_typing_or_force() {
    let home = create_home();
    for (arguments, expected_status) in [
        ("enroll --data 1 --keyboard=", 2),
        ("enroll --data 1 --keyboard 007", 0),
        ("verify 1-later --keyboard desk", 0),
        ("verify 2-later --keyboard desk", 1),
        ("enroll --data 2 --keyboard desk --add", 2),
        ("enroll --data 2 --keyboard desk --add --force", 0),
        ("verify 2-later --keyboard desk", 0),
        ("verify 2-later --keyboard 007", 1),
    ] {
        let (status, _, stderr) = run_client(&home, &format!("{arguments} --profile ana.json"));
        assert_eq!(status, expected_status, "{arguments}: {stderr}");
    }
}
