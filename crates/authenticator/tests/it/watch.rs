use std::time::Duration;

use fed_access::{Decision, Flaw, Refusal, State, Watch};
use fed_keystrokes::{Direction, KeyEvent};

use crate::*;

fn feed_samples(watch: &mut Watch, samples: &[Sample]) -> Vec<Decision> {
    let presses = samples.iter().flat_map(|sample| &sample.presses);
    presses
        .filter_map(|&press| watch.press(press).unwrap())
        .collect()
}

/// A watch of user 0, after two genuine samples.
fn create_trusted_watch() -> Watch {
    let mut watch = Watch::new(create_verifier(0)).unwrap();
    let decisions = feed_samples(&mut watch, &get_test_samples(0)[..2]);
    assert_eq!(decisions[0].state, State::Unsure);
    assert_eq!(decisions.last().unwrap().state, State::Trusted);
    watch
}

#[test]
fn a_takeover_locks_until_a_reset() {
    let trusted_watch = create_trusted_watch();
    for impostor in 1..USERS.len() {
        let decisions = feed_samples(&mut trusted_watch.clone(), &get_test_samples(impostor)[..2]);
        assert_eq!(decisions.last().unwrap().state, State::Locked, "{impostor}");
    }
    let mut watch = trusted_watch;
    feed_samples(&mut watch, &get_test_samples(1)[..2]);
    let locked = feed_samples(&mut watch, &get_test_samples(0)[2..3]);
    assert!(
        locked
            .iter()
            .all(|d| d.state == State::Locked && d.trust == 0.0)
    );
    let reset = watch.reset();
    assert_eq!((reset.keys, reset.state), (500, State::Unsure));
    assert_eq!(
        feed_samples(&mut watch, &get_test_samples(0)[3..])
            .last()
            .unwrap()
            .state,
        State::Trusted
    );
}

#[test]
fn unscorable_input_is_unsure_and_never_raises_trust() {
    let (trusted_watch, genuine) = (create_trusted_watch(), &get_test_samples(0)[2]);
    for unscorable in [
        simulate_paste(genuine),
        quantise_clock(genuine),
        replace_keys(genuine, Key::BACKSPACE),
        replace_keys(genuine, Key::INPUT_METHOD),
    ] {
        let decisions = feed_samples(&mut trusted_watch.clone(), &[unscorable]);
        assert!(decisions.is_sorted_by(|earlier, later| earlier.trust >= later.trust));
        let last = decisions.last().unwrap();
        assert!(
            last.state == State::Unsure && last.reason.is_some(),
            "{last:?}"
        );
    }
}

#[test]
fn a_short_correction_keeps_the_trusted_state() {
    let mut watch = create_trusted_watch();
    let mut correction = replace_keys(&get_test_samples(0)[2], Key::BACKSPACE);
    correction.presses.truncate(15);
    let decisions = feed_samples(&mut watch, &[correction]);
    let states: Vec<_> = decisions.iter().map(|decision| decision.state).collect();
    assert_eq!(states, [State::Trusted, State::Trusted, State::Unsure]);
}

#[test]
fn constant_timing_or_a_replay_locks() {
    let trusted_watch = create_trusted_watch();
    for forged in [
        make_times_constant(&get_test_samples(0)[2]),
        get_enrolment_samples(0)[5].clone(),
    ] {
        let decisions = feed_samples(&mut trusted_watch.clone(), &[forged]);
        assert_eq!(decisions.last().unwrap().state, State::Locked);
    }
}

#[test]
fn trust_expires_after_a_gap_in_event_times() {
    let mut watch = create_trusted_watch();
    let mut tap = |time_ms| {
        let (key, direction) = (Key::SPACE, Direction::Down);
        watch
            .event(KeyEvent {
                key,
                direction,
                time_ms,
            })
            .unwrap()
    };
    assert_eq!(tap(0.0), []);
    assert_eq!(tap(600_000.0)[0].state, State::Unsure);
    let decisions = feed_samples(&mut watch, &get_test_samples(0)[2..3]);
    assert!(decisions[..3].iter().all(|d| d.state == State::Unsure));
    assert_eq!(decisions.last().unwrap().state, State::Trusted);
}

#[test]
fn trust_expires_at_its_deadline_without_an_event() {
    let mut watch = create_trusted_watch();
    let deadline = watch.get_deadline().unwrap();
    // A correction keeps the state, but does not confirm it.
    let presses = vec![
        Press {
            key: Key::BACKSPACE,
            ..get_test_samples(0)[2].presses[1]
        };
        5
    ];
    feed_samples(&mut watch, &[Sample { presses }]);
    assert_eq!(
        watch.handle_timeout(deadline - Duration::from_millis(1)),
        None
    );
    let decision = watch.handle_timeout(deadline).unwrap();
    assert_eq!(
        (decision.state, decision.reason),
        (State::Unsure, Some(Refusal::Timeout))
    );
    assert_eq!(watch.get_deadline(), None);
}

#[test]
fn events_that_complete_no_press_do_not_prolong_trust() {
    let mut watch = create_trusted_watch();
    let release = |time_ms| KeyEvent {
        key: Key::SHIFT,
        direction: Direction::Up,
        time_ms,
    };
    watch.event(release(0.0)).unwrap();
    feed_samples(&mut watch, &get_test_samples(0)[2..3]);
    assert_eq!(watch.event(release(40_000.0)).unwrap(), []);
    assert_eq!(
        watch.event(release(80_000.0)).unwrap()[0].state,
        State::Unsure
    );
}

#[test]
fn an_invalid_event_ends_trust_and_many_lock() {
    let mut watch = create_trusted_watch();
    let decisions = (0..400).filter_map(|_| watch.handle_invalid_event());
    let states: Vec<_> = decisions.map(|decision| decision.state).collect();
    assert_eq!(states, [State::Unsure, State::Locked]);
}

/// Random presses of `codes`, with times of no enrolled user.
fn press_keys(codes: &[u8], count: usize, rng: &mut impl Rng) -> Vec<Press> {
    let draw_press = |_| Press {
        key: Key(codes[rng.random_range(0..codes.len())]),
        hold: Millis::new(rng.random_range(70.0..140.0)),
        flight: Millis::new(rng.random_range(180.0..260.0)),
    };
    (0..count).map(draw_press).collect()
}

/// The first 400 presses of an impostor.
fn get_impostor_text() -> Sample {
    join_samples(&get_test_samples(1)[..4])
}

#[test]
fn an_impostor_who_cannot_be_scored_is_never_trusted_and_is_locked_within_400_keys() {
    let (watch, text) = (create_trusted_watch(), get_impostor_text());
    for (name, sample) in [
        ("slow", map_presses(&text, |press| press.flight = None)),
        ("injected", simulate_paste(&text)),
        ("coarse clock", quantise_clock(&text)),
        ("no releases", map_presses(&text, |press| press.hold = None)),
        ("input method", replace_keys(&text, Key::INPUT_METHOD)),
    ] {
        let decisions = feed_samples(&mut watch.clone(), &[sample]);
        assert!(
            decisions.iter().all(|d| d.state != State::Trusted),
            "{name}"
        );
        assert_eq!(decisions.last().unwrap().state, State::Locked, "{name}");
    }
}

#[test]
fn padded_impostor_text_locks() {
    let (watch, mut rng) = (create_trusted_watch(), ChaCha8Rng::seed_from_u64(0));
    let paddings: [&[u8]; 4] = [&[37, 39], &[Key::SHIFT.0], b"A", b"WASD"];
    for (codes, count) in paddings.into_iter().flat_map(|c| [(c, 1), (c, 4), (c, 30)]) {
        let pad = |press| [vec![press], press_keys(codes, count, &mut rng)].concat();
        let presses = get_impostor_text().presses.into_iter().flat_map(pad);
        let mut watch = watch.clone();
        let mut decisions = presses.filter_map(|press| watch.press(press).unwrap());
        let is_locked = decisions.any(|decision| decision.state == State::Locked);
        assert!(is_locked, "{count} of {codes:?} after each key");
    }
}

#[test]
fn a_few_keys_neither_lock_nor_earn_trust() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let inputs: [(&[u8], usize); 4] = [
        (b"\t", 2000),
        (b"J", 2000),
        (b"WASD E", 2000),
        (b"0123456789", 300),
    ];
    for user in 0..USERS.len() {
        let fresh = Watch::new(create_verifier(user)).unwrap();
        let mut trusted = fresh.clone();
        feed_samples(&mut trusted, &get_test_samples(user)[..1]);
        for (codes, count) in inputs {
            let presses = press_keys(codes, count, &mut rng);
            let samples = [Sample { presses }];
            let decisions = feed_samples(&mut fresh.clone(), &samples);
            assert!(
                decisions.iter().all(|d| d.state == State::Unsure),
                "{codes:?}"
            );
            let mut watch = trusted.clone();
            let last = feed_samples(&mut watch, &samples).pop().unwrap();
            assert_eq!(last.state, State::Unsure, "user {user}, {codes:?}");
            let decisions = feed_samples(&mut watch, &get_test_samples(user)[1..2]);
            assert!(
                decisions.iter().all(|d| d.state != State::Locked),
                "user {user}, {codes:?}"
            );
        }
    }
}

#[test]
fn slower_typing_does_not_lock_the_enrolled_user() {
    for user in 0..USERS.len() {
        let mut watch = Watch::new(create_verifier(user)).unwrap();
        feed_samples(&mut watch, &get_test_samples(user)[3..]);
        let text = join_samples(&get_test_samples(user)[..3]);
        let longer_flights = map_presses(&text, |p| p.flight = map_time(p.flight, |ms| ms * 1.5));
        for sample in [distort_times(&text, 1.5, 0.0..=0.0), longer_flights] {
            let last = feed_samples(&mut watch.clone(), &[sample]).pop().unwrap();
            assert_ne!(last.state, State::Locked, "user {user}");
        }
    }
}

#[test]
fn a_frequent_quality_failure_is_reported() {
    assert_eq!(
        Watch::find_frequent_quality_failure(get_enrolment_samples(0)),
        None
    );
    let half_coarse = [
        join_samples(get_test_samples(0)),
        quantise_clock(&join_samples(get_test_samples(0))),
    ];
    let expected = Flaw::CoarseClock { tick_ms: 100 };
    assert_eq!(
        Watch::find_frequent_quality_failure(&half_coarse),
        Some(expected)
    );
}
