use std::fs;

use fed_access::{Error, Far, Refusal};
use fed_model::Model;
use fed_storage::Envelope;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::*;

fn create_profile_bytes() -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    let (profile, _) = Profile::enrol(&get_enrolment_samples(0)[..3], &MODELS).unwrap();
    profile.replace(file.path()).unwrap();
    fs::read(file).unwrap()
}

fn load_bytes(bytes: impl AsRef<[u8]>) -> Result<Verifier, Error> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Verifier::new(Profile::load(file.path())?, &MODELS)
}

/// The pretrained model of release 0.1.0, which has no timing head.
const RELEASED_DIGEST: &str = "175c3bebabaa29e3d6812b81a0bc1ab61541b4c29e8f5dd9c1e0efcf767368c6";

static RELEASED_PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    let model = Model::load_released(RELEASED_DIGEST).unwrap().unwrap();
    let models = Models::only(model).unwrap();
    Profile::enrol(&get_enrolment_samples(0)[..3], &models)
        .unwrap()
        .0
});

/// The fields of [`RELEASED_PROFILE`] in the layout of version 1 or 2.
fn convert_released_profile(version: u32) -> Value {
    let stored = serde_json::to_value(&*RELEASED_PROFILE).unwrap();
    let windows = &stored["habits"]["free_text"]["keyboards"][0]["enrolled"]["windows"];
    let habits = json!({"free_text": {"model": RELEASED_DIGEST, "windows": windows}});
    match version {
        1 => json!({"habits": habits, "seen": stored["seen"]}),
        _ => json!({"habits": habits, "seen": stored["seen"], "sketches": stored["sketches"]}),
    }
}

fn create_version_1_text() -> String {
    json!({"version": 1, "profile": convert_released_profile(1)}).to_string()
}

#[test]
fn earlier_versions_keep_their_scores_without_a_stored_copy_of_the_released_model() {
    let version_2 = Envelope::new(2).with_checksum("profile");
    let version_2 = version_2.encode(&convert_released_profile(2)).unwrap();
    let verify = |verifier: Verifier| verifier.verify(&get_test_samples(0)[0], Far::default());
    let expected = verify(Verifier::new(RELEASED_PROFILE.clone(), &MODELS).unwrap()).unwrap();
    assert!(expected.accepted);
    for bytes in [create_version_1_text().into_bytes(), version_2] {
        assert_eq!(verify(load_bytes(bytes).unwrap()).unwrap(), expected);
    }
}

#[test]
fn a_flipped_bit_is_detected_anywhere() {
    let bytes = create_profile_bytes();
    assert!(load_bytes(&bytes).is_ok());
    // Every bit of the envelope, and a spread of the rest.
    for bit in (0..8 * 120).chain((0..8 * bytes.len()).step_by(251)) {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(load_bytes(damaged).is_err(), "bit {bit}");
    }
}

#[test]
fn neither_removing_the_checksum_nor_changing_the_version_skips_the_check() {
    let text = String::from_utf8(create_profile_bytes()).unwrap();
    let checksum_range = text.find(r#""checksum""#).unwrap()..text.find(r#""profile""#).unwrap();
    let stripped = text.replace(&text[checksum_range], "");
    let set_version =
        |text: &str, n: u32| text.replace(r#""version":3"#, &format!(r#""version":{n}"#));
    assert!(matches!(load_bytes(&stripped), Err(Error::Checksum(_))));
    for relabelled in [
        set_version(&text, 1),
        set_version(&stripped, 1),
        set_version(&text, 2),
    ] {
        assert!(matches!(load_bytes(relabelled), Err(Error::Damaged(_))));
    }
    let newer = load_bytes(set_version(&text, 4));
    assert!(matches!(newer, Err(Error::Version { found: 4, .. })));
}

#[test]
fn version_1_verifies_and_recognises_an_exact_replay() {
    let verifier = load_bytes(create_version_1_text()).unwrap();
    let verify = |sample| verifier.verify(sample, Far::default()).unwrap();
    assert!(verify(&get_test_samples(0)[0]).accepted && !verify(&get_test_samples(1)[0]).accepted);
    assert_eq!(
        verify(&get_enrolment_samples(0)[1]).score,
        Err(Refusal::Replay)
    );
}

#[test]
fn a_malformed_profile_is_an_error() {
    let text = create_version_1_text();
    let escaping = text.replace(r#""model":""#, r#""model":"../"#);
    for damaged in ["", "{}", &text[..text.len() / 2], &escaping] {
        assert!(matches!(load_bytes(damaged), Err(Error::Damaged(_))));
    }
    let widened = text.replace(r#""vector":["#, r#""vector":[0,"#);
    assert!(matches!(load_bytes(widened), Err(Error::Misfit)));
}

#[test]
fn concurrent_updates_lose_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("user.json");
    fs::write(&path, create_version_1_text()).unwrap();
    let add = |sample| {
        Profile::update(&path, |p| {
            p.force_add(std::slice::from_ref(sample), &MODELS)
        })
    };
    std::thread::scope(|scope| {
        for sample in get_test_samples(0) {
            scope.spawn(|| add(sample).unwrap());
        }
    });
    for sample in get_test_samples(0) {
        assert!(matches!(add(sample), Err(Error::NothingNew { .. })));
    }
    #[cfg(unix)]
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}
