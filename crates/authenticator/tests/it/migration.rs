//! Moving a profile to another model.

use std::fs;
use std::time::{Duration, SystemTime};

use fed_access::{Far, Migration, Models, Profile, Refusal, RetainedTyping, Verifier};
use fed_model::Model;
use tempfile::TempDir;

use crate::{get_enrolment_samples, get_test_samples};

/// A store whose enrolment model is the pretrained one, with each weight multiplied by `factor`.
fn create_scaled_models(directory: &TempDir, factor: f64) -> Models {
    let model = Model::load_pretrained().unwrap();
    let model = model.map_weights(|_, tensor| Ok((tensor * factor)?));
    let path = directory.path().join("model");
    model.unwrap().save(&path).unwrap();
    Models::new(Some(path), directory.path().join("store"))
}

fn enrol_and_retain(directory: &TempDir, sample_count: usize) -> (Profile, RetainedTyping) {
    let samples = get_enrolment_samples(0);
    let mut typing = RetainedTyping::default();
    for sample in &samples[..sample_count] {
        typing.add_sample(sample, None, 0, Default::default());
    }
    let models = Models::new(None, directory.path().join("store"));
    (Profile::enrol(samples, &models).unwrap().0, typing)
}

#[test]
fn a_migrated_profile_verifies_its_user_and_still_detects_replays() {
    let directory = TempDir::new().unwrap();
    let (mut profile, typing) = enrol_and_retain(&directory, 20);
    let initial_digest = profile.model().unwrap().to_owned();
    let models = create_scaled_models(&directory, 1.0001);
    let migration = profile.migrate(&typing, &models).unwrap();
    assert!(
        matches!(migration, Migration::Switched { .. }),
        "{migration:?}"
    );
    assert_ne!(profile.model().unwrap(), initial_digest);
    let repeated = profile.migrate(&typing, &models).unwrap();
    assert_eq!(repeated, Migration::Unnecessary);

    let store = Models::new(None, directory.path().join("store"));
    let verifier = Verifier::new(profile, &store).unwrap();
    let verify_sample = |sample| verifier.verify(sample, Far::default()).unwrap();
    assert!(verify_sample(&get_test_samples(0)[0]).accepted);
    assert!(!verify_sample(&get_test_samples(1)[0]).accepted);
    let replay = verify_sample(&get_enrolment_samples(0)[0]);
    assert_eq!(replay.score, Err(Refusal::Replay));
}

#[test]
fn a_worse_model_or_too_little_typing_leaves_the_profile_unchanged() {
    let directory = TempDir::new().unwrap();
    let models = create_scaled_models(&directory, 0.01);
    let (mut profile, typing) = enrol_and_retain(&directory, 20);
    let initial_json = serde_json::to_string(&profile).unwrap();
    let migration = profile.migrate(&typing, &models).unwrap();
    assert!(
        matches!(migration, Migration::Rejected { .. }),
        "{migration:?}"
    );
    let migration = profile
        .migrate(&enrol_and_retain(&directory, 6).1, &models)
        .unwrap();
    assert!(matches!(migration, Migration::TooLittleTyping { .. }));
    assert_eq!(serde_json::to_string(&profile).unwrap(), initial_json);

    let migration = profile.force_migrate(&typing, &models).unwrap();
    assert!(matches!(migration, Migration::Switched { .. }));
}

#[test]
fn old_temporary_models_are_removed_unless_an_enrolment_uses_them() {
    let directory = TempDir::new().unwrap();
    let (store, samples) = (
        directory.path().join("store"),
        &get_enrolment_samples(0)[..3],
    );
    let enrol_profile = |models: Models| Profile::enrol(samples, &models).unwrap().0;
    let temporary = Models::new(None, store.clone()).with_temporary_copies();
    let profile = enrol_profile(temporary);
    let models = Models::new(None, store.clone());
    let marker = store.join(profile.model().unwrap()).join("temporary");
    for (age, name) in [(0, "a"), (1, "b"), (2, "c")] {
        fs::create_dir(store.join(name)).unwrap();
        let marker = fs::File::create(store.join(name).join("temporary")).unwrap();
        let time = SystemTime::now() + Duration::from_hours(3 - age);
        marker.set_modified(time).unwrap();
    }
    models.remove_temporary_copies(&profile).unwrap();
    assert_eq!(
        ["a", "b", "c"].map(|name| store.join(name).exists()),
        [true, true, false]
    );
    assert!(marker.exists());
    enrol_profile(models);
    assert!(!marker.exists());
}
