//! What a service needs: JSON events, binary profiles, the replay log and suspended streams.

use fed_access::{Event, Recording, ReplayLog, State, Watch};
use fed_storage::BinaryFormat;
use serde_json::{Value, json};

use super::*;

fn parse_recording(events: Value) -> Result<Recording, String> {
    serde_json::from_value(events).map_err(|error| error.to_string())
}

#[test]
fn overlapping_indexed_events_are_paired_by_index() {
    let event = |kind, index, time| json!({"type": kind, "index": index, "time": time});
    let events = json!([
        event("down", 0, 10),
        event("down", 1, 70),
        event("up", 0, 100),
        event("up", 1, 150),
    ]);
    let recording = parse_recording(events.clone()).unwrap();
    assert!(recording.is_indexed());
    let presses = recording.to_sample().presses;
    let times = Vec::from_iter(presses.iter().map(|p| (p.to_row().1, p.to_row().2)));
    assert_eq!(times, [(90, -1), (80, 60)]);
    assert!(serde_json::from_value::<Event>(events[0].clone()).is_err());
}

#[test]
fn an_invalid_event_is_named_by_its_index_and_not_quoted() {
    let coded = json!({"type": "down", "code": "KeyQ", "time": 1});
    let indexed = json!({"type": "down", "index": 0, "time": 1});
    for events in [
        json!([coded, indexed]),
        json!([indexed, coded]),
        json!([indexed, indexed]),
        json!([indexed, {"type": "up", "index": 1, "time": 2}]),
        json!([indexed, {"type": "down", "index": -1, "time": 2}]),
        json!([coded, {"type": "KeyQ", "code": "KeyQ", "time": 2}]),
        json!([coded, {"type": "up", "code": "KeyQ", "time": "KeyQ"}]),
        json!([coded, {"type": "up", "time": 2}]),
    ] {
        let error = parse_recording(events).err().unwrap();
        assert!(error.starts_with("events[1]") && !error.contains("KeyQ"));
    }
}

#[test]
fn a_binary_profile_gives_the_same_score() {
    let verifier = create_verifier(0);
    let profile = Profile::from_bytes(&verifier.get_profile().to_bytes()).unwrap();
    let verify = |verifier: &Verifier| verifier.verify(&get_test_samples(0)[0], Default::default());
    assert_eq!(
        verify(&Verifier::new(profile, &MODELS).unwrap()).unwrap(),
        verify(&verifier).unwrap()
    );
}

#[test]
fn the_replay_log_matches_fragments_and_jitter_but_no_new_typing() {
    let slice = |sample: &Sample, range: std::ops::Range<usize>| Sample {
        presses: sample.presses[range].to_vec(),
    };
    let (logged, new) = USERS[0].samples.split_at(10);
    let (mut log, short) = (ReplayLog::default(), slice(&logged[0], 0..12));
    logged[1..].iter().for_each(|sample| log.insert(sample));
    log.insert(&short);
    for start in 0..16 {
        assert!(log.has_match(&slice(&logged[1], start..start + 15)));
    }
    assert!(log.has_match(&distort_times(&logged[2], 1.1, -3.0..=3.0)));
    assert!(log.has_match(&distort_times(&short, 1.1, -3.0..=3.0)));
    for sample in new {
        assert!(!log.has_match(sample) && !log.has_match(&slice(sample, 0..12)));
    }
}

#[test]
fn a_stream_that_is_suspended_between_presses_decides_as_a_continuous_one() {
    const FORMAT: BinaryFormat = BinaryFormat::new(1);
    let verifier = create_verifier(0);
    let samples = [&get_test_samples(0)[..2], &get_test_samples(1)[..2]].concat();
    let mut continuous = Watch::new(verifier.clone()).unwrap();
    let (mut log, mut parts, mut states) = (ReplayLog::default(), Default::default(), Vec::new());
    for presses in join_samples(&samples).presses.chunks(7) {
        let (snapshot, typing) = parts;
        let mut resumed = Watch::resume(verifier.clone(), snapshot, typing, &log).unwrap();
        for &press in presses {
            let decision = resumed.press(press).unwrap();
            assert_eq!(decision, continuous.press(press).unwrap());
            states.extend(decision.map(|decision| decision.state));
        }
        let bytes = FORMAT.encode(&resumed.suspend(&mut log));
        parts = FORMAT.decode(&bytes).unwrap();
    }
    assert!(states.contains(&State::Trusted) && states.contains(&State::Locked));
    assert!(log.has_match(&samples[0]));
}
