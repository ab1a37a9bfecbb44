use fed_access::{Error, Far, KeyboardName};

use crate::*;

fn parse_name(name: &str) -> KeyboardName {
    name.parse().unwrap()
}

/// As a keyboard with longer key travel would record it.
fn lengthen_holds(samples: &[Sample]) -> Vec<Sample> {
    let lengthen = |press: &mut Press| press.hold = map_time(press.hold, |ms| 1.3 * ms + 25.0);
    samples.iter().map(|s| map_presses(s, lengthen)).collect()
}

/// User 0, enrolled on the keyboard `laptop` and, with longer holds, on `desk`.
fn create_profile() -> Profile {
    let (first, second) = get_enrolment_samples(0).split_at(10);
    let [laptop, desk] = ["laptop", "desk"].map(parse_name);
    let (mut profile, _) = Profile::enrol_on_keyboard(first, Some(&laptop), &MODELS).unwrap();
    let added = profile.force_add_on_keyboard(&lengthen_holds(second), Some(&desk), &MODELS);
    assert_eq!(added.unwrap().samples, 10);
    profile
}

fn score_samples(profile: &Profile, keyboard: Option<&str>, samples: &[Sample]) -> Vec<f32> {
    let keyboard = keyboard.map(parse_name);
    let verifier = Verifier::for_keyboard(profile.clone(), keyboard.as_ref(), &MODELS).unwrap();
    let score = |sample| verifier.verify(sample, Far::default()).unwrap().score;
    samples.iter().map(|s| score(s).unwrap()).collect()
}

#[test]
fn a_named_keyboard_is_scored_with_its_own_template() {
    let (profile, tests) = (create_profile(), get_test_samples(0));
    let (alone, _) = Profile::enrol(&get_enrolment_samples(0)[..10], &MODELS).unwrap();
    assert_eq!(
        score_samples(&profile, Some("laptop"), tests),
        score_samples(&alone, None, tests)
    );
    let [own, other] = ["desk", "laptop"]
        .map(|keyboard| score_samples(&profile, Some(keyboard), &lengthen_holds(tests)));
    assert!(own.iter().zip(&other).all(|(own, other)| own > other));
}

#[test]
fn an_unknown_or_unnamed_keyboard_uses_all_templates_without_more_false_accepts() {
    let (profile, tests) = (create_profile(), get_test_samples(0));
    let scores = score_samples(&profile, None, tests);
    assert_eq!(scores, score_samples(&profile, Some("borrowed"), tests));
    assert!(scores.iter().all(|&score| score >= 0.0), "{scores:?}");
    let impostors = Vec::from_iter((1..USERS.len()).flat_map(get_test_samples).cloned());
    let count_accepts = |keyboard, samples: &[Sample]| {
        let scores = score_samples(&profile, keyboard, samples);
        scores.into_iter().filter(|&score| score >= 0.0).count()
    };
    for (keyboard, samples) in [("desk", lengthen_holds(&impostors)), ("laptop", impostors)] {
        assert_eq!(
            [None, Some(keyboard)].map(|name| count_accepts(name, &samples)),
            [0, 0]
        );
    }
}

#[test]
fn a_new_keyboard_needs_matching_typing() {
    let (mut profile, _) = Profile::enrol(get_enrolment_samples(0), &MODELS).unwrap();
    let name = parse_name("borrowed");
    let result = profile.add_on_keyboard(get_test_samples(1), Some(&name), &MODELS);
    assert!(matches!(result, Err(Error::Mismatch { .. })) && !profile.has_keyboard(&name));
    let result = profile.add_on_keyboard(get_test_samples(0), Some(&name), &MODELS);
    assert!(result.is_ok() && profile.has_keyboard(&name));
}

#[test]
fn keyboard_names_are_text_and_limited_in_length_and_number() {
    for invalid in ["", " ", "a\nb", &"é".repeat(65)] {
        assert!(invalid.parse::<KeyboardName>().is_err(), "{invalid:?}");
    }
    let (first, later) = get_enrolment_samples(0).split_at(3);
    let (mut profile, _) = Profile::enrol(first, &MODELS).unwrap();
    let names = [
        "7",
        "07",
        "7.0",
        "null",
        "../a",
        "A",
        &"é".repeat(64),
        "a",
        "7",
    ]
    .map(parse_name);
    let results = names.iter().zip(later.chunks(1)).map(|(name, samples)| {
        let result = profile.force_add_on_keyboard(samples, Some(name), &MODELS);
        matches!(result, Err(Error::TooManyKeyboards))
    });
    assert_eq!(
        Vec::from_iter(results),
        Vec::from_iter((0..9).map(|i| i == 7))
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    profile.replace(file.path()).unwrap();
    let loaded = Profile::load(file.path()).unwrap();
    assert!(names[..7].iter().all(|name| loaded.has_keyboard(name)));
}
