use fed_access::{Far, Flaw, Verifier, identify};
use fed_keystrokes::{Key, Sample};

use crate::*;

#[test]
fn genuine_samples_are_accepted_and_impostor_samples_are_rejected() {
    let verifiers: Vec<_> = (0..USERS.len()).map(create_verifier).collect();
    let (mut genuine_count, mut impostor_count) = (0, 0);
    for user in 0..USERS.len() {
        for sample in get_test_samples(user) {
            let verdicts = Verifier::verify_each(&verifiers, sample, Far::default()).unwrap();
            let alone = verifiers[user].verify(sample, Far::default()).unwrap();
            assert_eq!(verdicts[user], alone);
            genuine_count += usize::from(alone.accepted);
            impostor_count +=
                verdicts.iter().filter(|v| v.accepted).count() - usize::from(alone.accepted);
        }
    }
    assert!(
        genuine_count >= 36,
        "{genuine_count} of 40 genuine samples accepted"
    );
    assert!(
        impostor_count <= 2,
        "{impostor_count} of 280 impostor samples accepted"
    );
}

#[test]
fn a_higher_far_lowers_the_threshold() {
    let accepted = |far: &str| {
        let far: Far = far.parse().unwrap();
        (-40..40).filter(|&s| far.accepts(s as f32 / 10.0)).count()
    };
    assert!(accepted("0.001") < accepted("0.01") && accepted("0.01") < accepted("0.1"));
    assert!(Far::default().accepts(0.0) && !Far::default().accepts(-0.01));
    assert!(!Far::default().accepts(f32::NAN));
    for bad in ["0", "1", "5", "-0.1", "NaN", "often"] {
        assert!(bad.parse::<Far>().is_err(), "{bad}");
    }
}

#[test]
fn a_quality_failure_is_rejected_at_any_threshold_with_its_reason() {
    let (verifier, genuine) = (create_verifier(0), &get_test_samples(0)[0]);
    let first = |keys: usize| Sample {
        presses: genuine.presses[..keys].to_vec(),
    };
    let too_short = |keys| Flaw::TooShort { keys, needed: 15 };
    for (sample, flaw) in [
        (first(0), too_short(0)),
        (first(14), too_short(14)),
        (replace_keys(genuine, Key::BACKSPACE), Flaw::Editing),
        (replace_keys(genuine, Key::INPUT_METHOD), Flaw::InputMethod),
        (simulate_paste(genuine), Flaw::Untimed),
        (
            map_presses(genuine, |press| press.hold = None),
            Flaw::Untimed,
        ),
        (quantise_clock(genuine), Flaw::CoarseClock { tick_ms: 100 }),
        (
            quantise_clock(&first(20)),
            Flaw::CoarseClock { tick_ms: 100 },
        ),
        (make_times_constant(genuine), Flaw::Mechanical),
        (
            shorten_holds(genuine),
            Flaw::HoldOutOfRange { median_ms: 10 },
        ),
        (replace_keys(genuine, Key(b'W')), Flaw::FewKeys),
        (
            map_presses(genuine, |p| p.key = Key(b'0' + p.key.0 % 10)),
            Flaw::FewLetters,
        ),
    ] {
        let verdict = verifier.verify(&sample, "0.5".parse().unwrap()).unwrap();
        assert_eq!((verdict.accepted, verdict.score), (false, Err(flaw.into())));
    }
}

#[test]
fn an_impostor_segment_rejects_a_long_sample_and_is_located() {
    let mut rejected_count = 0;
    for user in 0..USERS.len() {
        let (profile, _) = Profile::enrol(&USERS[user].samples[..17], &MODELS).unwrap();
        let verifier = Verifier::new(profile, &MODELS).unwrap();
        let verify = |presses| {
            verifier
                .verify(&Sample { presses }, Far::default())
                .unwrap()
        };
        let genuine = join_samples(&USERS[user].samples[17..]).presses;
        let verdict = verify(genuine.clone());
        assert_eq!((verdict.accepted, verdict.mismatch), (true, None));
        for (offset, start) in (1..).zip([0, 150, 333, 570, 800]) {
            let inserted =
                join_samples(&get_test_samples((user + offset) % USERS.len())[..2]).presses;
            let verdict = verify([&genuine[..start], &inserted, &genuine[start..]].concat());
            if let Some(range) = verdict.mismatch {
                let middle = (range.first_key + range.last_key) / 2;
                assert!(!verdict.accepted && (start..start + 200).contains(&middle));
                rejected_count += 1;
            }
        }
    }
    assert!(rejected_count >= 36, "{rejected_count} of 40 rejected");
}

#[test]
fn a_run_of_one_key_does_not_reject_a_long_genuine_sample() {
    let mut samples = get_enrolment_samples(0)[10..].to_vec();
    samples[4..6]
        .iter_mut()
        .for_each(|s| *s = replace_keys(s, Key::BACKSPACE));
    let (profile, _) = Profile::enrol(&get_enrolment_samples(0)[..10], &MODELS).unwrap();
    let verifier = Verifier::new(profile, &MODELS).unwrap();
    let verdict = verifier.verify(&join_samples(&samples), Far::default());
    assert_eq!(verdict.unwrap().mismatch, None);
}

#[test]
fn a_shared_out_of_range_device_does_not_cause_false_accepts() {
    // Holds that the network has not seen, but that pass the range check.
    let record = |samples: &[Sample]| -> Vec<Sample> {
        let lengthen = |press: &mut Press| press.hold = map_time(press.hold, |ms| ms + 200.0);
        samples.iter().map(|s| map_presses(s, lengthen)).collect()
    };
    let verifiers = (0..USERS.len()).map(|user| {
        let (profile, _) =
            Profile::enrol(&record(&get_enrolment_samples(user)[..8]), &MODELS).unwrap();
        Verifier::new(profile, &MODELS).unwrap()
    });
    let verifiers: Vec<_> = verifiers.collect();
    let mut accepted_count = 0;
    for user in 0..USERS.len() {
        for sample in record(get_test_samples(user)) {
            let mut verdicts = Verifier::verify_each(&verifiers, &sample, Far::default()).unwrap();
            verdicts.remove(user);
            accepted_count += verdicts.iter().filter(|verdict| verdict.accepted).count();
        }
    }
    assert!(accepted_count <= 28, "{accepted_count} of 280 accepted");
}

#[test]
fn identify_returns_enrolled_users_and_none_for_unenrolled_users() {
    let verifiers: Vec<_> = (0..4).map(create_verifier).collect();
    let who = |sample| identify(&verifiers, sample, Far::default()).unwrap().who;
    let identities: Vec<_> = (0..8).map(|user| who(&get_test_samples(user)[0])).collect();
    assert_eq!(
        identities,
        [Some(0), Some(1), Some(2), Some(3), None, None, None, None]
    );
    assert_eq!(who(&get_enrolment_samples(2)[0]), None);
    assert!(identify(&[], &get_test_samples(0)[0], Far::default()).is_err());
}
