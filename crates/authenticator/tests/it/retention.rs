//! Which typing is retained, and its limits.

use std::time::Duration;

use fed_access::{KeyboardName, RetainedTyping, RetentionLimits};
use fed_keystrokes::{Key, Millis, Press, Sample};

use crate::{get_enrolment_samples, join_samples};

const DAY_SECONDS: u64 = 86_400;

/// `|` is a pause.
fn create_sample(text: &str) -> Sample {
    let presses = text.split('|').flat_map(|burst| {
        burst.chars().enumerate().map(|(index, character)| Press {
            key: Key::from_character(character).unwrap(),
            hold: Millis::new(80.0),
            flight: Millis::new(150.0).filter(|_| index > 0),
        })
    });
    Sample {
        presses: presses.collect(),
    }
}

fn filter_text(text: &str) -> String {
    let presses = RetainedTyping::filter_lines(&create_sample(text)).presses;
    let characters = presses.iter().map(|p| p.key.to_character().unwrap_or(' '));
    characters.collect()
}

#[test]
fn only_lines_of_several_words_are_retained_without_likely_credentials() {
    for (text, expected) in [
        ("swordfish\n", ""),
        ("ana\tswordfish\nsudo apt update\n", ""),
        ("1 2 3 4 5 6 ", ""),
        ("we meet at noon ", "we meet at noon "),
        ("we meet at noon |swordfish", "we meet at noon "),
        ("swordfish|we meet at noon ", "we meet at noon "),
        ("we meet at noon swordfish\n", "we meet at noon "),
        ("my code is hunter2 for now ", "my code is for now "),
    ] {
        assert_eq!(filter_text(text), expected, "{text:?}");
    }
}

#[test]
fn the_size_limit_evicts_the_oldest_typing_of_the_main_keyboard() {
    let limits = RetentionLimits {
        max_key_count: 600,
        ..RetentionLimits::default()
    };
    let laptop: KeyboardName = "laptop".parse().unwrap();
    let samples = get_enrolment_samples(0);
    let mut typing = RetainedTyping::default();
    let laptop_key_count = typing.add_sample(&samples[0], Some(&laptop), 0, limits);
    let long_sample = join_samples(&samples[1..]);
    assert!(typing.add_sample(&long_sample, None, 1, limits) > 600);

    assert_eq!(typing.count_keys(), 600);
    assert_eq!(typing.count_keyboard_keys(Some(&laptop)), laptop_key_count);
    let retained = join_samples(&typing.list_main_samples()).presses;
    let filtered = RetainedTyping::filter_lines(&long_sample).presses;
    assert!(retained.len() > 400 && filtered.ends_with(&retained));
}

#[test]
fn typing_expires_at_the_age_limit() {
    let limits = RetentionLimits {
        max_age: Duration::from_secs(10 * DAY_SECONDS),
        ..RetentionLimits::default()
    };
    let samples = get_enrolment_samples(0);
    let mut typing = RetainedTyping::default();
    typing.add_sample(&samples[0], None, 0, limits);
    let recent_key_count = typing.add_sample(&samples[1], None, 5 * DAY_SECONDS, limits);
    assert!(!typing.apply_limits(10 * DAY_SECONDS, limits));
    assert!(typing.apply_limits(10 * DAY_SECONDS + 1, limits));
    assert_eq!(typing.count_keys(), recent_key_count);
}

#[test]
fn version_1_round_trips_and_a_later_version_is_rejected() {
    let stored = r#"{"version":1,"entries":[{"timestamp":7,"keyboard":"desk","presses":[[65,80,-1],[32,-1,0]]}]}"#;
    let typing = RetainedTyping::from_bytes(stored.as_bytes()).unwrap();
    assert_eq!(typing.count_keys(), 2);
    assert_eq!(typing.to_bytes(), stored.as_bytes());
    let later = stored.replace(r#""version":1"#, r#""version":2"#);
    assert!(RetainedTyping::from_bytes(later.as_bytes()).is_err());
}
