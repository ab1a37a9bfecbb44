//! A canary phrase in a shard, its timings and its user's name appear in no output.

use std::fs;

use super::recording_proxy::Recording;
use super::{build_sample, list_files, replace_samples};
use crate::harness::TestEnvironment;

const PHRASE: &str = "zebra quokka juniper vault";
const USER_NAME: &str = "unmistakable-typist";

/// Eight consecutive values of each kind, from the middle of the phrase.
fn list_secrets() -> [(&'static str, Vec<u32>); 5] {
    let presses = &build_sample(PHRASE).presses[8..16];
    let collect_values = |value: fn(&fed_keystrokes::Press) -> u16| {
        presses.iter().map(|press| value(press).into()).collect()
    };
    [
        (
            "text",
            PHRASE.bytes().skip(8).take(8).map(Into::into).collect(),
        ),
        ("name", USER_NAME.bytes().take(8).map(Into::into).collect()),
        ("keys", collect_values(|press| press.key.0.into())),
        ("holds", collect_values(|press| press.hold.unwrap().get())),
        (
            "flights",
            collect_values(|press| press.flight.unwrap().get()),
        ),
    ]
}

/// The secrets that occur in `bytes` at a fixed stride: as integers of any width, as floats, or in
/// decimal.
fn find_leaks(bytes: &[u8]) -> Vec<&'static str> {
    let integers: Vec<u32> = bytes.iter().map(|&byte| byte.into()).collect();
    let floats: Vec<u32> = bytes
        .array_windows()
        .map(|&float| f32::from_le_bytes(float) as u32)
        .collect();
    let numerals = bytes.split(|byte| !byte.is_ascii_digit());
    let decimals: Vec<u32> = numerals
        .filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok())
        .collect();
    let contains_secret = |values: &[u32], secret: &[u32]| {
        let matches_at = |start: usize, stride| {
            values[start..]
                .iter()
                .step_by(stride)
                .take(secret.len())
                .eq(secret)
        };
        (0..values.len()).any(|start| {
            values[start] == secret[0] && (1..=24).any(|stride| matches_at(start, stride))
        })
    };
    let found = list_secrets().into_iter().filter(|(_, secret)| {
        [&integers, &floats, &decimals]
            .iter()
            .any(|values| contains_secret(values, secret))
    });
    found.map(|(name, _)| name).collect()
}

#[test]
fn leak_search_detects_each_encoding() {
    let sample = build_sample(PHRASE);
    let rows = || {
        sample.presses.iter().flat_map(|press| {
            [
                press.key.0.into(),
                press.hold.unwrap().get(),
                press.flight.unwrap().get(),
            ]
        })
    };
    for bytes in [
        rows().flat_map(u16::to_be_bytes).collect(),
        rows()
            .flat_map(|value| f32::from(value).to_le_bytes())
            .collect(),
        format!("{sample:?}").into_bytes(),
    ] {
        assert_eq!(find_leaks(&bytes), ["keys", "holds", "flights"]);
    }
    assert_eq!(
        find_leaks(
            &PHRASE
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>()
        ),
        ["text"]
    );
}

#[test]
fn canary_phrase_is_in_no_message_log_or_file() {
    let env = TestEnvironment::new(fed_biometrics::MIN_STATISTICS_CLIENTS, |config| {
        config.federation.rounds = 1
    });
    replace_samples(&env, 0, USER_NAME, PHRASE);
    let shard = fs::read(env.get_path("shards/client-000/shard.json")).unwrap();
    assert_eq!(find_leaks(&shard), ["name", "keys", "holds", "flights"]);

    let recording = Recording::record_run(&env, "--out kept");
    assert_eq!(
        recording.list_uploads("client-000").len(),
        3,
        "a round, the statistics and validation"
    );
    let assert_clean =
        |location: &str, bytes: &[u8]| assert_eq!(find_leaks(bytes), [""; 0], "in {location}");
    recording
        .connections
        .iter()
        .for_each(|bytes| assert_clean("a connection", bytes));
    recording
        .logs
        .iter()
        .for_each(|log| assert_clean("a log", log.as_bytes()));
    // The coordinator's results and state, and the clients' ledgers.
    for directory in ["run", "data"] {
        let files = list_files(&env.get_path(directory));
        assert!(!files.is_empty());
        files
            .iter()
            .for_each(|file| assert_clean(&file.display().to_string(), &fs::read(file).unwrap()));
    }
}
