use std::fs;

use fed_access::{Far, Refusal, State, Watch};

use crate::*;

fn enrol_user(sample_count: usize) -> Profile {
    let samples = &get_enrolment_samples(0)[..sample_count];
    Profile::enrol(samples, &MODELS).unwrap().0
}

fn score_sample(profile: &Profile, sample: &Sample) -> Result<f32, Refusal> {
    let verifier = Verifier::new(profile.clone(), &MODELS).unwrap();
    verifier.verify(sample, Far::default()).unwrap().score
}

/// Returns how many of `samples` the profile took in.
fn adapt_profile(profile: &mut Profile, samples: &[Sample]) -> usize {
    let is_adapted = |sample: &&Sample| profile.adapt(sample, None, &MODELS).unwrap();
    samples.iter().filter(is_adapted).count()
}

#[test]
fn adaptation_updates_the_templates_and_takes_no_replay() {
    let (fixed, mut adapted) = (enrol_user(10), enrol_user(10));
    let drift = |sample| map_presses(sample, |p| p.hold = map_time(p.hold, |ms| ms + 12.0));
    let later = Vec::from_iter(get_enrolment_samples(0)[10..].iter().map(drift));
    assert!(adapt_profile(&mut adapted, &later) >= 5);
    let [before, after] = [&fixed, &adapted].map(|profile| {
        let scores = get_test_samples(0)
            .iter()
            .map(|s| score_sample(profile, &drift(s)));
        scores.sum::<Result<f32, _>>().unwrap()
    });
    assert!(after > before && after > 0.0, "{before} to {after}");

    let jittered = Vec::from_iter(later.iter().map(|s| distort_times(s, 1.0, -3.0..=3.0)));
    let mut profile = enrol_user(10);
    let is_adapted = |index: &usize| adapt_profile(&mut profile, &later[*index..=*index]) == 1;
    let index = (0..later.len()).find(is_adapted).unwrap();
    for replay in [
        &later[index],
        &jittered[index],
        &get_enrolment_samples(0)[0],
    ] {
        assert_eq!(score_sample(&profile, replay), Err(Refusal::Replay));
        assert!(!profile.adapt(replay, None, &MODELS).unwrap());
    }
}

#[test]
fn impostors_who_keep_trying_leave_the_profile_unchanged() {
    let mut profile = enrol_user(20);
    for impostor in &USERS[1..] {
        assert_eq!(adapt_profile(&mut profile, &impostor.samples), 0);
    }
    let sample = &get_test_samples(1)[0];
    assert_eq!(
        score_sample(&profile, sample),
        score_sample(&enrol_user(20), sample)
    );
}

/// Even with the user's own typing to start from, small steps do not lead away from the enrolment.
#[test]
fn a_gradual_change_is_followed_only_while_it_matches_the_enrolment() {
    let (fixed, mut profile) = (enrol_user(5), enrol_user(5));
    let (mut adapted_count, mut last) = (0, Sample::default());
    for (step, sample) in (1..).zip(&USERS[0].samples[5..]) {
        last = distort_times(sample, 1.04_f64.powi(step), 0.0..=0.0);
        if profile.adapt(&last, None, &MODELS).unwrap() {
            assert!(score_sample(&fixed, &last).unwrap() > 0.0, "step {step}");
            adapted_count += 1;
        }
    }
    assert!(adapted_count > 0);
    assert!(score_sample(&profile, &last).unwrap() < 0.0);
}

#[test]
fn concurrent_adaptations_take_each_sample_once_and_a_rejection_writes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("user.json");
    enrol_user(20).create(&path).unwrap();
    let adapt = |sample| Profile::update(&path, |p| p.adapt(sample, None, &MODELS)).unwrap();
    let samples = &get_test_samples(0)[..3];
    let adapted_count = std::thread::scope(|scope| {
        let attempts = samples.iter().chain(samples);
        let threads = Vec::from_iter(attempts.map(|sample| scope.spawn(move || adapt(sample))));
        let results = threads.into_iter().map(|thread| thread.join().unwrap());
        results.filter(|&is_adapted| is_adapted).count()
    });
    assert_eq!(adapted_count, samples.len());
    let profile = Profile::load(&path).unwrap();
    for sample in samples {
        assert_eq!(score_sample(&profile, sample), Err(Refusal::Replay));
    }
    let get_modification_time = || fs::metadata(&path).unwrap().modified().unwrap();
    let modification_time = get_modification_time();
    assert!(!adapt(&get_test_samples(1)[0]));
    assert_eq!(get_modification_time(), modification_time);
}

#[test]
fn watch_offers_no_typing_of_an_impostor_or_from_just_before_a_lock() {
    let (verifier, genuine) = (create_verifier(0), join_samples(&get_test_samples(0)[..3]));
    for impostor in 1..USERS.len() {
        // Takeovers fall at different offsets within a sample.
        let genuine = &genuine.presses[..195 + 15 * impostor];
        let presses = [genuine, &join_samples(get_test_samples(impostor)).presses].concat();
        let mut watch = Watch::new(verifier.clone()).unwrap();
        let (mut offered, mut state) = (Vec::new(), State::Unsure);
        for press in presses {
            state = watch.press(press).unwrap().map_or(state, |d| d.state);
            offered.extend(watch.take_trusted_sample());
        }
        assert_eq!(state, State::Locked);
        assert!(!offered.is_empty());
        let mut remaining = genuine[..genuine.len() - 30].iter();
        for press in offered.iter().flat_map(|sample| &sample.presses) {
            assert!(remaining.any(|typed| typed == press), "impostor {impostor}");
        }
    }
}
