//! What the stored timing template shows of a secret that was typed among ordinary text.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use fed_model::Model;
use serde_json::Value;

use crate::*;

/// Four samples of user 0. The first `count` have `secret` after a space, with the user's times.
fn insert_secret(secret: &[u8], count: usize) -> Vec<Sample> {
    let mut samples = get_enrolment_samples(0)[..4].to_vec();
    for (sample, times) in samples
        .iter_mut()
        .zip(&get_enrolment_samples(0)[10..])
        .take(count)
    {
        let index = 1 + sample
            .presses
            .iter()
            .rposition(|p| p.key == Key::SPACE)
            .unwrap();
        let presses = secret.iter().zip(&times.presses[1..]);
        let presses = presses.map(|(&code, &press)| Press {
            key: Key(code),
            ..press
        });
        sample.presses.splice(index..index, presses);
    }
    samples
}

fn store_template(samples: &[Sample]) -> Value {
    let (profile, _) = Profile::enrol(samples, &MODELS).unwrap();
    let mut stored = serde_json::to_value(profile).unwrap();
    let template = stored["habits"]["free_text"]["keyboards"][0]["enrolled"]["timing"].take();
    assert!(template.is_object());
    template
}

fn list_stored_slots(samples: &[Sample]) -> BTreeSet<usize> {
    let template = store_template(samples);
    let rows = BASE64_STANDARD
        .decode(template["rows"].as_str().unwrap())
        .unwrap();
    let rows = rows.chunks(7 + template["width"].as_u64().unwrap() as usize);
    rows.map(|row| u16::from_le_bytes([row[0], row[1]]).into())
        .collect()
}

#[test]
fn a_secret_with_a_digit_or_before_enter_leaves_no_trace_of_its_keys() {
    let secrets: [[&[u8]; 2]; 2] = [[b"ZQXJ7KVW ", b"PLUM4GBY "], [b"ZQXJKVWF\r", b"PLUMGBYH\r"]];
    for pair in secrets {
        let [first, second] = pair.map(|secret| store_template(&insert_secret(secret, 4)));
        assert_eq!(first, second);
    }
}

#[test]
fn slots_that_only_a_secret_fills_are_not_stored() {
    let model = Model::load_pretrained().unwrap();
    let list_filled_slots = |samples: &[Sample]| -> BTreeSet<usize> {
        let samples = Vec::from_iter(samples.iter().map(|sample| &*sample.presses));
        let counts = model.build_timing_template(&samples).unwrap().counts;
        (0..counts.len())
            .filter(|&slot| counts[slot] > 0.0)
            .collect()
    };
    let [without, with] = [0, 1].map(|count| insert_secret(b"ZQXJKVWFPBYHGM ", count));
    let revealing = &list_filled_slots(&with) - &list_filled_slots(&without);
    assert!(revealing.len() >= 4, "{revealing:?}");
    assert!(list_stored_slots(&with).is_disjoint(&revealing));
}
