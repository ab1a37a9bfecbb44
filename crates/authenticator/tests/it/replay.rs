use fed_access::{Far, Refusal, State, Watch, identify};

use crate::*;

fn get_score(verifier: &Verifier, sample: &Sample) -> Result<f32, Refusal> {
    verifier.verify(sample, Far::default()).unwrap().score
}

/// The state and the reason of each decision.
fn watch_sample(watch: &mut Watch, sample: &Sample) -> Vec<(State, Option<Refusal>)> {
    let presses = sample.presses.iter();
    let decisions = presses.filter_map(|&press| watch.press(press).unwrap());
    decisions.map(|d| (d.state, d.reason)).collect()
}

#[test]
fn a_replay_is_refused_whole_in_part_and_under_other_keys() {
    let (verifier, enrolled) = (create_verifier(0), &get_enrolment_samples(0)[3]);
    let spliced = Sample {
        presses: [
            &get_test_samples(0)[0].presses[..],
            &enrolled.presses[41..64],
        ]
        .concat(),
    };
    for sample in [enrolled, &spliced, &replace_keys(enrolled, Key(b'Q'))] {
        assert_eq!(get_score(&verifier, sample), Err(Refusal::Replay));
    }
}

#[test]
fn a_replay_is_refused_despite_an_offset_jitter_or_speed() {
    let verifier = create_verifier(0);
    for (factor, offset_ms) in [
        (1.0, 1.0..=1.0),
        (1.0, -5.0..=5.0),
        (0.8, -3.0..=3.0),
        (1.05, 0.0..=0.0),
        (1.3, -5.0..=5.0),
    ] {
        for sample in get_enrolment_samples(0) {
            let mut replay = distort_times(sample, factor, offset_ms.clone());
            replay.presses.drain(..53);
            assert_eq!(
                get_score(&verifier, &replay),
                Err(Refusal::Replay),
                "{factor}"
            );
        }
    }
}

#[test]
fn every_entry_point_refuses_an_inexact_replay() {
    let replay = distort_times(&get_enrolment_samples(0)[19], 1.0, -2.0..=2.0);
    let verifiers = [create_verifier(0)];
    let verdicts = Verifier::verify_each(&verifiers, &replay, Far::default()).unwrap();
    assert_eq!(verdicts[0].score, Err(Refusal::Replay));
    let identity = identify(&verifiers, &replay, Far::default()).unwrap();
    assert_eq!((identity.who, identity.score), (None, Err(Refusal::Replay)));
    let decisions = watch_sample(&mut Watch::new(create_verifier(0)).unwrap(), &replay);
    assert!(decisions.contains(&(State::Locked, Some(Refusal::Replay))));
}

#[test]
fn a_loop_is_refused_within_a_sample_and_within_a_stream() {
    let verifier = create_verifier(0);
    for period in [20, 47, 100] {
        let presses = get_test_samples(0)[0].presses[..period].repeat(200 / period);
        let looped = distort_times(&Sample { presses }, 1.0, -3.0..=3.0);
        assert_eq!(get_score(&verifier, &looped), Err(Refusal::Loop));
        let decisions = watch_sample(&mut Watch::new(verifier.clone()).unwrap(), &looped);
        assert!(
            decisions.contains(&(State::Locked, Some(Refusal::Loop))),
            "{period}"
        );
    }
}

#[test]
fn replay_history_persists_across_a_reset() {
    let mut watch = Watch::new(create_verifier(0)).unwrap();
    watch_sample(&mut watch, &get_test_samples(0)[0]);
    watch.reset();
    let decisions = watch_sample(&mut watch, &get_test_samples(0)[0]);
    assert!(decisions.contains(&(State::Locked, Some(Refusal::Loop))));
}

#[test]
fn the_stored_fingerprints_do_not_depend_on_the_keys() {
    let get_fingerprints = |samples: &[Sample]| {
        let (profile, _) = Profile::enrol(samples, &MODELS).unwrap();
        let mut json = serde_json::to_value(profile).unwrap();
        json.as_object_mut().unwrap().remove("habits");
        json
    };
    let other_text = get_enrolment_samples(0)[..3]
        .iter()
        .zip(get_test_samples(1))
        .map(|(times, text)| {
            let mut keys = text.presses.iter().map(|press| press.key);
            map_presses(times, |press| press.key = keys.next().unwrap())
        });
    let fingerprints = get_fingerprints(&get_enrolment_samples(0)[..3]);
    assert!(fingerprints["sketches"].as_array().unwrap().len() > 30);
    assert_eq!(fingerprints, get_fingerprints(&Vec::from_iter(other_text)));
}
