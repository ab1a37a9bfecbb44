//! With `--source stdin`, and no desktop.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fed_access::{Profile, RetainedTyping};
use fed_model::Model;
use fed_storage::StorageKey;
use serde_json::json;

use super::harness::{Device, wait_until};
use crate::generate_corpus;

const AGENT: &str = "agent --source stdin --profile profile.json --enroll-keys 500";

#[test]
fn nothing_is_recorded_without_consent() {
    let device = Device::new();
    for arguments in [AGENT, "record --source stdin --out typing", "agent consent"] {
        assert_eq!(device.run_command(arguments).status.code(), Some(2));
    }
    assert!(!device.get_agent_path("state.json").exists());
    assert!(!device.get_path("typing").exists());
    // A recording of the desktop needs a terminal, even with consent.
    let output = device.run_command("record --source x11 --out typing --accept-recording");
    assert!(String::from_utf8_lossy(&output.stderr).contains("only in a terminal"));
}

#[test]
fn the_agent_enrols_across_restarts_locks_out_an_impostor_and_migrates() {
    let (device, corpus) = (Device::new(), generate_corpus());
    let [genuine, impostor] = [0, 1].map(|index| &corpus.users[index].samples);
    let mut agent = device.spawn_command(&format!("{AGENT} --accept-recording"));
    agent.type_samples(&genuine[..4]);
    assert_eq!(agent.wait_for_exit(), Some(0));
    assert!(!device.get_path("profile.json").exists());

    let mut agent = device.spawn_command(AGENT);
    agent.type_samples(&genuine[4..]);
    agent.type_samples(&impostor[..5]);
    assert_eq!(agent.wait_for_exit(), Some(0));
    device.wait_for_locks(1);
    assert_eq!(device.list_events("enrolled").len(), 1);
    assert_eq!(device.list_events("takeover").len(), 1);

    let [key_path, typing_path] = ["key", "typing.sealed"].map(|n| device.get_agent_path(n));
    for path in [&key_path, &typing_path, &device.get_path("profile.json")] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
    let (key, sealed) = (StorageKey::load_or_create(&key_path), fs::read(typing_path));
    let typing = key.unwrap().open(&sealed.unwrap(), b"agent typing");
    assert!(
        RetainedTyping::from_bytes(&typing.unwrap())
            .unwrap()
            .count_keys()
            >= 500
    );

    for (name, factor, expected_status) in [("worse", 0.01, 1), ("equal", 1.0001, 0)] {
        let model = Model::load_pretrained().unwrap();
        let model = model
            .map_weights(|_, tensor| Ok((tensor * factor)?))
            .unwrap();
        model.save(&device.get_path(name)).unwrap();
        let output = device.run_command(&format!("migrate --profile profile.json --model {name}"));
        assert_eq!(output.status.code(), Some(expected_status), "{output:?}");
        let profile = Profile::load(&device.get_path("profile.json")).unwrap();
        let has_switched = profile.model() == Some(&model.compute_digest().unwrap());
        assert_eq!(has_switched, expected_status == 0);
    }
}

#[test]
fn an_impostor_cannot_kill_pause_erase_or_take_over_the_agent() {
    let (device, corpus) = (Device::new(), generate_corpus());
    let [genuine, impostor] = [0, 1].map(|index| &corpus.users[index].samples);
    device.enrol_profile(&genuine[..8]);
    let mut agent = device.spawn_command(&format!("{AGENT} --accept-recording"));
    device.wait_for_phase("watching");
    assert_eq!(device.run_command(AGENT).status.code(), Some(2));

    let initial_profile = fs::read(device.get_path("profile.json")).unwrap();
    device.enrol_profile(&impostor[..3]);
    wait_until("the restore", || {
        !device.list_events("profile_restored").is_empty()
    });
    assert!(fs::read(device.get_path("profile.json")).unwrap() == initial_profile);

    let eraser = device.spawn_command("agent erase");
    device.wait_for_locks(1);
    drop(eraser);
    wait_until("the denial", || !device.list_events("denied").is_empty());
    agent.write_lines([json!({"type": "unlock"})]);
    device.wait_for_phase("watching");

    drop(agent);
    device.wait_for_locks(2);
    assert_eq!(device.run_command("agent erase").status.code(), Some(2));
    assert!(device.get_path("profile.json").exists());
}

#[test]
fn an_unlock_authenticates_a_pause_that_survives_a_restart_and_an_erasure() {
    let (device, corpus) = (Device::new(), generate_corpus());
    device.enrol_profile(&corpus.users[0].samples[..8]);
    let mut agent = device.spawn_command(&format!("{AGENT} --accept-recording"));
    device.wait_for_phase("watching");
    let mut requester = device.spawn_command("agent pause");
    device.wait_for_locks(1);
    agent.write_lines([json!({"type": "unlock"})]);
    assert_eq!(requester.wait_for_exit(), Some(0));
    agent.type_samples(&corpus.users[1].samples[..3]);
    assert_eq!(agent.wait_for_exit(), Some(0));
    assert!(device.list_events("takeover").is_empty());

    let mut agent = device.spawn_command(AGENT);
    device.wait_for_phase("paused");
    assert!(device.run_command("agent resume").status.success());
    assert_eq!(device.get_status()["phase"], "watching");
    let mut requester = device.spawn_command("agent erase");
    device.wait_for_locks(2);
    agent.write_lines([json!({"type": "unlock"})]);
    assert_eq!(
        (requester.wait_for_exit(), agent.wait_for_exit()),
        (Some(0), Some(0))
    );
    assert!(!device.get_agent_path("").exists() && !device.get_path("profile.json").exists());
    assert_eq!(device.count_locks(), 2);
    let requests = device.list_events("authorized");
    assert_eq!(
        Vec::from_iter(requests.iter().map(|e| &e["request"])),
        ["pause", "erase"]
    );
}

#[test]
fn record_saves_the_requested_keys_and_none_of_a_lock_screen() {
    let (device, corpus) = (Device::new(), generate_corpus());
    let samples = &corpus.users[0].samples;
    for name in ["typing/1.csv", "typing/2.csv"] {
        let arguments = "record --source stdin --out typing --keys 90 --accept-recording";
        let mut recorder = device.spawn_command(arguments);
        recorder.write_lines([json!({"type": "lock"})]);
        recorder.type_samples(&samples[..1]);
        recorder.write_lines([json!({"type": "unlock"})]);
        recorder.write_lines(crate::create_events(&samples[1..2], 0.0).drain(..185));
        assert_eq!(recorder.wait_for_exit(), Some(0));
        let options = Default::default();
        let read = fed_datasets::read_sample_with_basis(&device.get_path(name), &options);
        let list_keys =
            |presses: &[fed_keystrokes::Press]| Vec::from_iter(presses.iter().map(|p| p.key));
        assert_eq!(
            list_keys(&read.unwrap().0.presses),
            list_keys(&samples[1].presses[..90])
        );
    }
}
