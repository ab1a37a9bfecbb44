//! Event pairing under capture faults, and clock resolution.

use fed_keystrokes::{
    Corpus, Direction, Key, KeyEvent, Millis, Pairer, Press, estimate_clock_resolution_ms,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Pairs events written as `+KeyA@0 -KeyA@90`, and gives `code,hold,flight` for each press.
fn pair_events(events: &str) -> String {
    let (mut pairer, mut presses) = (Pairer::default(), Vec::new());
    for event in events.split(' ') {
        let (key, time) = event[1..].split_once('@').unwrap();
        pairer.push(KeyEvent {
            key: Key::from_event_code(key),
            direction: if event.starts_with('+') {
                Direction::Down
            } else {
                Direction::Up
            },
            time_ms: time.parse().unwrap(),
        });
        presses.extend(std::iter::from_fn(|| pairer.pop()));
    }
    pairer.flush();
    presses.extend(std::iter::from_fn(|| pairer.pop()));
    let rows = presses.into_iter().map(Press::to_row);
    let rows = rows.map(|(code, hold, flight)| format!("{code},{hold},{flight}"));
    rows.collect::<Vec<_>>().join(" ")
}

#[test]
fn overlapping_keys_are_ordered_by_down_time() {
    assert_eq!(pair_events("+a@0 +b@40 -b@90 -a@120"), "65,120,-1 66,50,40");
    let shifts = "+ShiftLeft@0 +ShiftRight@50 -ShiftLeft@100 -ShiftRight@300";
    assert_eq!(pair_events(shifts), "16,100,-1 16,250,50");
}

#[test]
fn auto_repeat_is_one_press_with_or_without_false_releases() {
    let folded = "65,590,-1 66,80,700";
    assert_eq!(
        pair_events("+a@0 +a@500 +a@533 +a@566 -a@590 +b@700 -b@780"),
        folded
    );
    assert_eq!(
        pair_events("+a@0 -a@500 +a@500 -a@533 +a@534 -a@590 +b@700 -b@780"),
        folded
    );
    assert_eq!(
        pair_events("+a@0 +a@1000 +a@2000 +a@3000 -a@3010 +b@3100"),
        "65,-1,-1 66,-1,-1"
    );
}

#[test]
fn a_doubled_letter_is_two_presses_even_on_a_coarse_clock() {
    assert_eq!(
        pair_events("+l@0 -l@100 +l@100 -l@200"),
        "76,100,-1 76,100,100"
    );
}

#[test]
fn missing_and_unmatched_releases_are_tolerated() {
    assert_eq!(
        pair_events("-x@0 +a@10 +b@100 -b@180 +a@300 -a@390"),
        "65,-1,-1 66,80,90 65,90,200"
    );
    assert_eq!(pair_events("+a@0 +a@5000 -a@5080"), "65,-1,-1 65,80,-1");
}

#[test]
fn altgr_on_windows_is_one_press() {
    let down = |ms| format!("+ControlLeft@{ms} +AltRight@{ms}");
    let held = [0, 500, 531, 562].map(down).join(" ");
    let events = format!("{held} +q@600 -q@680 -ControlLeft@700 -AltRight@700");
    assert_eq!(pair_events(&events), "18,700,-1 81,80,600");
    let chord = "+ControlLeft@0 +AltRight@40 -AltRight@140 -ControlLeft@150";
    assert_eq!(pair_events(chord), "17,150,-1 18,100,40");
}

#[test]
fn keys_under_command_need_no_release() {
    assert_eq!(
        pair_events("+MetaLeft@0 +z@150 +z@400 +z@650 -MetaLeft@800 +z@1000 -z@1090"),
        "91,800,-1 90,-1,150 90,-1,250 90,-1,250 90,90,350"
    );
    let auto_repeat = "+MetaLeft@0 +z@150 +z@650 +z@733 +z@816 -MetaLeft@900";
    assert_eq!(pair_events(auto_repeat), "91,900,-1 90,-1,150");
}

#[test]
fn an_input_methods_keys_are_not_repeats_of_each_other() {
    assert_eq!(
        pair_events("+229@0 +229@50 -229@90 -229@160"),
        "229,90,-1 229,110,50"
    );
}

#[test]
fn a_clock_that_goes_back_gives_unknown_times() {
    assert_eq!(
        pair_events("+a@1000 -a@900 +b@500 -b@580"),
        "65,-1,-1 66,80,-1"
    );
}

#[test]
fn pending_queue_is_bounded_when_the_clock_stops() {
    let mut pairer = Pairer::default();
    let mut press_count = 0;
    for n in 0..1000 {
        let (key, direction) = (Key(65 + (n % 2) as u8), Direction::Down);
        pairer.push(KeyEvent {
            key,
            direction,
            time_ms: 0.0,
        });
        press_count += std::iter::from_fn(|| pairer.pop()).count();
    }
    assert!(press_count > 900);
}

#[test]
fn clock_resolution_is_estimated_from_one_sample() {
    let corpus = Corpus::generate_synthetic(3, 1);
    for user in &corpus.users {
        for resolution in [1.0, 8.0, 15.625, 50.0 / 3.0, 100.0] {
            let mut presses = user.samples[0].presses.clone();
            for time in presses
                .iter_mut()
                .flat_map(|p| [&mut p.hold, &mut p.flight])
            {
                *time = time.and_then(|ms| {
                    Millis::new((f64::from(ms.get()) / resolution).round() * resolution)
                });
            }
            assert_eq!(estimate_clock_resolution_ms(&presses), Some(resolution));
            assert_eq!(estimate_clock_resolution_ms(&presses[..5]), None);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn every_down_is_a_press_or_a_repeat(
        events in prop::collection::vec((0..4_u8, any::<bool>(), -50.0..400.0), 0..200),
    ) {
        let (mut pairer, mut time_ms, mut presses) = (Pairer::default(), 0.0, 0);
        for &(key, down, step) in &events {
            time_ms += step;
            let direction = if down { Direction::Down } else { Direction::Up };
            pairer.push(KeyEvent { key: Key(key), direction, time_ms });
            presses += std::iter::from_fn(|| pairer.pop()).count();
        }
        pairer.flush();
        presses += std::iter::from_fn(|| pairer.pop()).count();
        let downs = events.iter().filter(|event| event.1).count();
        prop_assert_eq!(presses + pairer.get_anomalies().repeat_count, downs);
    }
}
