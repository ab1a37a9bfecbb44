use std::fs;

use fed_access::{Error, Far, Refusal};
use fed_config::RunConfig;
use fed_model::Model;

use crate::*;

fn score_test_sample(profile: Profile, models: &Models) -> f32 {
    let verifier = Verifier::new(profile, models).unwrap();
    let verdict = verifier
        .verify(&get_test_samples(0)[0], Far::default())
        .unwrap();
    verdict.score.unwrap()
}

#[test]
fn a_short_enrolment_fails_with_the_minimum_key_count() {
    let message = |samples: &[Sample]| Profile::enrol(samples, &MODELS).err().unwrap().to_string();
    assert!(message(&[]).contains("at least 200"));
    assert!(message(&get_enrolment_samples(0)[..1]).contains("at least 200"));
    let pastes: Vec<_> = get_enrolment_samples(0)
        .iter()
        .map(simulate_paste)
        .collect();
    assert!(message(&pastes).contains("paste"));
}

#[test]
fn incremental_enrolment_equals_batch_enrolment_and_skips_duplicates() {
    let (all, _) = Profile::enrol(get_enrolment_samples(0), &MODELS).unwrap();
    let (mut updated, _) = Profile::enrol(&get_enrolment_samples(0)[..5], &MODELS).unwrap();
    let added = updated.add(get_enrolment_samples(0), &MODELS).unwrap();
    assert_eq!(
        (added.samples, added.skipped),
        (15, vec![Refusal::Replay; 5])
    );
    let again = updated.add(get_enrolment_samples(0), &MODELS);
    assert!(matches!(again, Err(Error::NothingNew { .. })));
    assert!((score_test_sample(all, &MODELS) - score_test_sample(updated, &MODELS)).abs() < 1e-3);
}

#[test]
fn a_profile_file_has_mode_600_and_create_does_not_overwrite() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/user.json");
    let (profile, _) = Profile::enrol(&get_enrolment_samples(0)[..3], &MODELS).unwrap();
    profile.create(&path).unwrap();
    let (other, _) = Profile::enrol(&get_enrolment_samples(1)[..3], &MODELS).unwrap();
    assert!(matches!(other.create(&path), Err(Error::Exists(_))));
    assert_eq!(
        score_test_sample(Profile::load(&path).unwrap(), &MODELS),
        score_test_sample(profile.clone(), &MODELS)
    );
    other.replace(&path).unwrap();
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn the_stored_model_copy_is_loaded_only_if_its_digest_matches() {
    let directory = tempfile::tempdir().unwrap();
    let [backbone, model_directory, store_directory] =
        ["backbone", "model_directory", "store_directory"].map(|n| directory.path().join(n));
    fed_model::write_test_backbone(&backbone).unwrap();
    let mut config = RunConfig::default();
    config.model.pretrained = false;
    config.model.backbone = backbone.display().to_string();
    Model::build_initial(&config, None, &[], 0)
        .unwrap()
        .save(&model_directory)
        .unwrap();

    let enrolling = Models::new(Some(model_directory.clone()), store_directory.clone());
    let (profile, _) = Profile::enrol(&get_enrolment_samples(0)[..3], &enrolling).unwrap();
    fs::remove_dir_all(&model_directory).unwrap();
    let upgraded = || Models::new(None, store_directory.clone());
    assert_eq!(
        score_test_sample(profile.clone(), &upgraded()),
        score_test_sample(profile.clone(), &enrolling)
    );

    let copy = store_directory.join(profile.model().unwrap()).join("model");
    fs::remove_dir_all(&copy).unwrap();
    Model::build_initial(&config, None, &[], 1)
        .unwrap()
        .save(&copy)
        .unwrap();
    let missing = Verifier::new(profile.clone(), &upgraded()).err().unwrap();
    assert!(missing.to_string().contains("--model DIR"), "{missing}");

    // Enrolling with the right model repairs the copy.
    Profile::enrol(&get_enrolment_samples(1)[..3], &enrolling).unwrap();
    assert!(Verifier::new(profile, &upgraded()).is_ok());
}

#[test]
fn a_device_that_cannot_be_scored_is_named_at_enrolment() {
    let slow = |sample: &Sample| map_presses(sample, |press| press.flight = None);
    type Recorder = fn(&Sample) -> Sample;
    let devices: [(Recorder, &str); 3] = [
        (quantise_clock, "the clock ticks every 100 ms"),
        (shorten_holds, "the median hold is"),
        (slow, "the times are missing"),
    ];
    for (record, cause) in devices {
        let samples: Vec<_> = get_enrolment_samples(0).iter().map(record).collect();
        let message = Profile::enrol(&samples, &MODELS).err().unwrap().to_string();
        assert!(
            message.contains("cannot be scored") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn only_matching_typing_is_added_unless_forced() {
    let (profile, _) = Profile::enrol(&get_enrolment_samples(0)[..10], &MODELS).unwrap();
    let mixed = [&get_enrolment_samples(0)[10..18], &get_test_samples(1)[..2]].concat();
    for samples in [get_test_samples(1), &mixed] {
        let mut unchanged = profile.clone();
        let result = unchanged.add(samples, &MODELS);
        assert!(matches!(result, Err(Error::Mismatch { .. })), "{result:?}");
        assert_eq!(
            score_test_sample(unchanged, &MODELS),
            score_test_sample(profile.clone(), &MODELS)
        );
        let added = profile.clone().force_add(samples, &MODELS).unwrap();
        assert_eq!(added.samples, samples.len());
    }
}
