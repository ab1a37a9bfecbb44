use fed_access::{Error, Far, Flaw, Refusal, Verdict};

use crate::*;

const PHRASE: &str = "tr0ub4dor.x\n";

/// Entries whose mean time at each position is seeded by `user`, with uniform noise of 15%.
fn generate_entries(phrase: &str, user: u64, count: usize) -> Vec<Sample> {
    let mut rng = ChaCha8Rng::seed_from_u64(user);
    let mut draw_means = |_| {
        (
            rng.random_range(60.0..130.0),
            rng.random_range(110.0..420.0),
        )
    };
    let means: Vec<(f64, f64)> = phrase.chars().map(&mut draw_means).collect();
    let entry = |_| {
        let presses = phrase.chars().zip(&means).map(|(c, (hold, flight))| Press {
            key: Key::from_character(c).unwrap(),
            hold: Millis::new(hold * rng.random_range(0.85..1.15)),
            flight: Millis::new(flight * rng.random_range(0.85..1.15)),
        });
        Sample {
            presses: presses.collect(),
        }
    };
    (0..count).map(entry).collect()
}

fn enrol_phrase(samples: &[Sample]) -> Verifier {
    let (profile, _) = Profile::enrol(samples, &MODELS).unwrap();
    assert_eq!(profile.model(), None);
    Verifier::new(profile, &MODELS).unwrap()
}

#[test]
fn genuine_entries_are_accepted_and_impostor_entries_are_rejected() {
    let genuine = generate_entries(PHRASE, 0, 50);
    let verifier = enrol_phrase(&genuine[..30]);
    let verdict = |entry: &Sample| verifier.verify(entry, Far::default()).unwrap();
    assert!(genuine[30..].iter().all(|entry| verdict(entry).accepted));
    assert!((1..50).all(|other| !verdict(&generate_entries(PHRASE, other, 1)[0]).accepted));
    assert_eq!(verdict(&genuine[7]).score, Err(Refusal::Replay));
    assert_eq!(
        verdict(&make_times_constant(&genuine[40])).score,
        Err(Flaw::Mechanical.into())
    );
    assert_eq!(
        verdict(&simulate_paste(&genuine[40])).score,
        Err(Flaw::Untimed.into())
    );
    let clock = Flaw::CoarseClock { tick_ms: 100 };
    assert_eq!(
        verdict(&quantise_clock(&genuine[40])).score,
        Err(clock.into())
    );
}

#[test]
fn the_key_hash_passes_about_one_phrase_in_256() {
    let genuine = generate_entries(PHRASE, 0, 21);
    let verifier = enrol_phrase(&genuine[..20]);
    let passing = (0..26 * 26 * 26).filter(|&guess: &u32| {
        let mut entry = genuine[20].clone();
        for (press, letter) in entry
            .presses
            .iter_mut()
            .zip([guess, guess / 26, guess / 676])
        {
            press.key = Key(b'A' + (letter % 26) as u8);
        }
        verifier.verify(&entry, Far::default()).unwrap().score != Err(Refusal::OtherPhrase)
    });
    // One in 256 of 17,576 is 69, with a deviation of 8.
    assert!((15..140).contains(&passing.count()));
}

#[test]
fn only_the_salted_hash_depends_on_the_keys() {
    let encode_profile = |phrase| {
        let (profile, _) = Profile::enrol(&generate_entries(phrase, 0, 10), &MODELS).unwrap();
        let mut json = serde_json::to_value(profile).unwrap();
        let fields = json["habits"]["phrase"].as_object_mut().unwrap();
        assert!(fields.remove("salt").is_some() && fields.remove("check").is_some());
        json
    };
    assert_eq!(encode_profile(PHRASE), encode_profile("another one\n"));
}

#[test]
fn a_log_is_split_into_entries_and_typos_are_skipped() {
    let mut entries = generate_entries(PHRASE, 0, 12);
    entries.insert(4, generate_entries("tr0uv\u{8}b4dor.x\n", 0, 1).remove(0));
    let presses: Vec<_> = entries.iter().flat_map(|s| s.presses.clone()).collect();
    let cut = presses.chunks(100).map(|part| Sample {
        presses: part.to_vec(),
    });
    let (_, found) = Profile::enrol(&cut.collect::<Vec<_>>(), &MODELS).unwrap();
    assert_eq!(
        (found.samples, found.skipped),
        (12, vec![Refusal::OtherPhrase])
    );
    let few = Profile::enrol(&entries[..8], &MODELS).err().unwrap();
    assert!(matches!(
        few,
        Error::TooFewEntries {
            entries: 7,
            needed: 10,
            ..
        }
    ));
}

#[test]
fn a_short_phrase_with_low_variance_passes_the_quality_check() {
    let mut entry = generate_entries("482913\n", 0, 1).remove(0);
    let flights = [180.0, 195.0, 170.0, 185.0, 205.0, 175.0, 160.0];
    for (press, flight) in entry.presses.iter_mut().zip(flights) {
        press.flight = Millis::new(flight);
    }
    let flaw = |entry: &Sample| Flaw::needing(&entry.presses, 6);
    assert_eq!(flaw(&entry), None);
    assert_eq!(flaw(&make_times_constant(&entry)), Some(Flaw::Mechanical));
}

#[test]
fn a_phrase_cannot_be_watched() {
    let verifier = enrol_phrase(&generate_entries(PHRASE, 0, 10));
    assert!(matches!(
        fed_access::Watch::new(verifier),
        Err(Error::WatchingPhrase)
    ));
}

#[test]
fn a_replayed_entry_is_refused_despite_jitter_and_speed() {
    let genuine = generate_entries(PHRASE, 0, 20);
    let verifier = enrol_phrase(&genuine);
    for (factor, offset_ms) in [(1.0, 1.0..=1.0), (1.0, -5.0..=5.0), (1.1, -3.0..=3.0)] {
        for entry in &genuine {
            let replay = distort_times(entry, factor, offset_ms.clone());
            let verdict = verifier.verify(&replay, Far::default()).unwrap();
            assert_eq!(verdict.score, Err(Refusal::Replay));
        }
    }
}

#[test]
fn only_matching_entries_are_added() {
    let (genuine, other) = (
        generate_entries(PHRASE, 0, 60),
        generate_entries(PHRASE, 1, 5),
    );
    let (profile, _) = Profile::enrol(&genuine[..20], &MODELS).unwrap();
    let add = |samples: &[Sample]| profile.clone().add(samples, &MODELS);
    assert_eq!(add(&genuine[20..]).unwrap().samples, 40);
    for samples in [&other[..1], &[&genuine[20..], &other].concat()] {
        assert!(matches!(add(samples), Err(Error::Mismatch { .. })));
    }
}

#[test]
fn a_named_keyboard_is_an_error() {
    let (entries, name) = (generate_entries(PHRASE, 0, 21), "desk".parse().unwrap());
    let named = Profile::enrol_on_keyboard(&entries, Some(&name), &MODELS);
    assert!(matches!(named, Err(Error::PhraseWithKeyboard)));
    let (mut profile, _) = Profile::enrol(&entries[..20], &MODELS).unwrap();
    let adapted = profile.adapt(&entries[20], Some(&name), &MODELS);
    assert!(matches!(adapted, Err(Error::PhraseWithKeyboard)));
    let verifier = Verifier::for_keyboard(profile, Some(&name), &MODELS);
    assert!(matches!(verifier, Err(Error::PhraseWithKeyboard)));
}

/// Verifies each entry and applies its verdict. Returns how many were accepted, and how many added.
fn play_entries(profile: &mut Profile, entries: &[Sample], far: Far) -> (usize, usize) {
    let (mut accepted_count, mut added_count) = (0, 0);
    for entry in entries {
        let verifier = Verifier::new(profile.clone(), &MODELS).unwrap();
        let verdict = verifier.verify(entry, far).unwrap();
        let is_added = profile.apply_verdict(entry, &verdict, None, &MODELS);
        accepted_count += usize::from(verdict.accepted);
        added_count += usize::from(is_added.unwrap());
    }
    (accepted_count, added_count)
}

#[test]
fn the_refresh_follows_a_user_who_speeds_up() {
    let entries = generate_entries(PHRASE, 0, 210);
    let factors = (0..).map(|index| 0.996f64.powi(index));
    let entries = entries.iter().zip(factors);
    let entries = Vec::from_iter(entries.map(|(e, factor)| distort_times(e, factor, 0.0..=0.0)));
    let (mut profile, _) = Profile::enrol_phrase(&entries[..10]).unwrap();
    let fixed = Verifier::new(profile.clone(), &MODELS).unwrap();
    let is_accepted = |entry| fixed.verify(entry, Far::default()).unwrap().accepted;
    assert!(!entries[190..].iter().any(is_accepted));
    let (accepted_count, _) = play_entries(&mut profile, &entries[10..], Far::default());
    assert!(accepted_count >= 195, "{accepted_count}");
    // A refreshed entry is a replay.
    assert!(!profile.adapt(&entries[209], None, &MODELS).unwrap());
}

#[test]
fn rejections_suspend_the_refresh_until_the_user_returns() {
    let (genuine, far) = (generate_entries(PHRASE, 0, 60), Far::default());
    let (mut profile, _) = Profile::enrol_phrase(&genuine[..10]).unwrap();
    let impostor = generate_entries(PHRASE, 1, 100);
    play_entries(&mut profile, &impostor[..1], far);
    assert_eq!(play_entries(&mut profile, &genuine[10..11], far), (1, 1));
    assert_eq!(play_entries(&mut profile, &impostor[1..], far), (0, 0));

    // The suspension is stored.
    let mut profile: Profile = serde_json::from_value(serde_json::json!(profile)).unwrap();
    let mut vouched = profile.clone();
    assert_eq!(play_entries(&mut profile, &genuine[11..16], far), (5, 0));
    play_entries(&mut profile, &genuine[16..55], far);
    assert_eq!(play_entries(&mut profile, &genuine[55..], far), (5, 5));

    vouched.force_add(&genuine[11..12], &MODELS).unwrap();
    assert_eq!(play_entries(&mut vouched, &genuine[12..16], far), (4, 4));
}

#[test]
fn only_entries_that_pass_both_thresholds_are_added() {
    let entries = generate_entries(PHRASE, 0, 11);
    let (mut profile, _) = Profile::enrol_phrase(&entries[..10]).unwrap();
    for (accepted, score, expected) in [(true, -0.1, false), (false, 0.1, false), (true, 0.1, true)]
    {
        let verdict = Verdict {
            accepted,
            score: Ok(score),
            mismatch: None,
        };
        let is_added = profile.apply_verdict(&entries[10], &verdict, None, &MODELS);
        assert_eq!(is_added.unwrap(), expected);
    }
}

#[test]
fn phrases_of_every_length_separate_users() {
    for length in [6, 8, 20, 128] {
        let phrase = String::from_iter(('a'..='z').cycle().take(length));
        let genuine = generate_entries(&phrase, 0, 40);
        let (mut profile, _) = Profile::enrol_phrase(&genuine[..10]).unwrap();
        let (accepted_count, _) = play_entries(&mut profile, &genuine[10..], Far::default());
        assert!(accepted_count >= 27, "{accepted_count} at length {length}");
        let impostors = Vec::from_iter((1..100).flat_map(|u| generate_entries(&phrase, u, 1)));
        let (accepted_count, _) = play_entries(&mut profile, &impostors, Far::default());
        assert!(accepted_count <= 1, "{accepted_count} at length {length}");
    }
}

#[test]
fn extreme_times_are_rejected_however_variable_the_user_is() {
    let entries = Vec::from_iter((0..10).flat_map(|user| generate_entries(PHRASE, user, 3)));
    let verifier = enrol_phrase(&entries);
    for factor in [0.42, 3.4] {
        let entry = distort_times(&generate_entries(PHRASE, 99, 1)[0], factor, 0.0..=0.0);
        assert!(
            verifier
                .verify(&entry, Far::default())
                .unwrap()
                .score
                .unwrap()
                < 0.0
        );
    }
}

#[test]
fn enrol_phrase_never_enrols_free_text() {
    let entries = generate_entries(PHRASE, 0, 9);
    for expected in [0, 1, 9] {
        let error = Profile::enrol_phrase(&entries[..expected]).err().unwrap();
        assert!(matches!(error, Error::TooFewEntries { entries, .. } if entries == expected));
    }
    let too_long = generate_entries(&PHRASE.repeat(11), 0, 10);
    let error = Profile::enrol_phrase(&too_long).err().unwrap();
    assert!(matches!(error, Error::TooFewEntries { entries: 0, .. }));
}
