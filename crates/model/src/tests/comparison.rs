//! The scoring path of the pretrained model, on synthetic users.

use fed_config::RunConfig;
use fed_keystrokes::{Corpus, Millis, Press, Sample, Synthetic, User};

use super::fixture::{assert_close, get_error_message};
use crate::{FrozenPart, Model, Reference, embed_windows};

fn generate_corpus(users: usize, sample_count: usize) -> Corpus {
    Synthetic {
        users,
        samples_per_user: sample_count..=sample_count,
        ..Synthetic::default()
    }
    .generate()
}

fn list_presses(user: &User) -> Vec<&[Press]> {
    user.samples.iter().map(|sample| &*sample.presses).collect()
}

fn build_reference(model: &Model, user: &User) -> Reference {
    model
        .build_reference_from_samples(&list_presses(user))
        .unwrap()
}

#[test]
fn a_batched_table_equals_single_comparisons_in_both_stages_of_the_cascade() {
    let (model, (enrolled, mut probes)) = (
        Model::load_pretrained().unwrap(),
        generate_corpus(6, 10).split_by_time(),
    );
    probes.users[1].samples[0].presses.truncate(37);
    let outputs = model.compute_corpus_outputs(&enrolled, &probes).unwrap();
    let tables = model.compare_outputs(&outputs, &enrolled, &probes).unwrap();
    let (mut ratios, mut margins, mut skipped_count) = (Vec::new(), Vec::new(), 0);
    let references = Vec::from_iter(enrolled.users.iter().map(|user| {
        let windows = embed_windows(&model, &list_presses(user)).unwrap();
        (
            build_reference(&model, user),
            fed_biometrics::UserComparator::new(model.get_scorer(), &windows),
        )
    }));
    for sample in probes.iter_samples() {
        let probe = model.encode_probe(&sample.presses).unwrap();
        for (reference, comparator) in &references {
            let comparison = model.compare_probe(reference, &probe).unwrap();
            assert_eq!(comparison.key_ratios.len(), sample.presses.len());
            skipped_count += usize::from(
                comparison.score == comparator.score_probe(model.get_scorer(), probe.get_windows()),
            );
            ratios.push(comparison.score.ratio);
            margins.push(comparison.score.margin);
        }
    }
    assert_close(&tables.ratios.scores, &ratios, 2e-3, "ratios");
    assert_close(&tables.margins.scores, &margins, 2e-3, "margins");
    assert!(
        (1..=ratios.len() - probes.count_samples()).contains(&skipped_count),
        "{skipped_count}"
    );
}

#[test]
fn a_table_allows_empty_and_long_samples_and_users_without_samples() {
    let (model, (mut enrolled, mut probes)) = (
        Model::load_pretrained().unwrap(),
        generate_corpus(4, 10).split_by_time(),
    );
    let presses = list_presses(&probes.users[0]).concat();
    probes.users[0].samples = vec![
        Sample { presses },
        Sample {
            presses: Vec::new(),
        },
    ];
    probes.users[2].samples.clear();
    enrolled.users[3].samples.clear();
    let table = model.compute_score_table(&enrolled, &probes).unwrap();
    assert_eq!(table.true_labels, [0, 0, 1, 1, 3, 3]);
    assert!(table.scores.iter().all(|score| score.is_finite()));
    assert!(table.scores.chunks(4).all(|row| row[3] == f32::MIN));
    assert!(
        table.scores[1..4]
            .iter()
            .all(|&score| score < table.scores[0])
    );
}

#[test]
fn an_impostors_segment_fails_in_a_genuine_sample() {
    let (model, (enrolled, probes)) = (
        Model::load_pretrained().unwrap(),
        generate_corpus(2, 40).split_by_time(),
    );
    let (reference, mut samples) = (
        build_reference(&model, &enrolled.users[0]),
        list_presses(&probes.users[0]),
    );
    let list_failed_segments = |samples: &[&[Press]]| {
        let comparison =
            model.compare_probe(&reference, &model.encode_probe(&samples.concat()).unwrap());
        let segments = comparison.unwrap().segment_margins.into_iter();
        Vec::from_iter(segments.filter_map(|(range, margin)| (margin < 0.0).then_some(range)))
    };
    assert_eq!(list_failed_segments(&samples).len(), 0);
    samples[3..5].copy_from_slice(&list_presses(&probes.users[1])[..2]);
    let failed = list_failed_segments(&samples);
    assert!(
        !failed.is_empty()
            && failed
                .iter()
                .all(|range| range.start < 500 && range.end > 300),
        "{failed:?}"
    );
}

#[test]
fn an_incomplete_enrolment_or_an_empty_probe_is_an_error() {
    let (model, corpus) = (Model::load_pretrained().unwrap(), generate_corpus(1, 3));
    let windows = embed_windows(&model, &list_presses(&corpus.users[0])).unwrap();
    assert!(
        get_error_message(model.build_reference(&windows, None)).contains("no timing template")
    );
    assert!(get_error_message(model.build_reference(&[], None)).contains("at least 1 embedding"));
    assert!(get_error_message(model.encode_probe(&[])).contains("no keystrokes"));
}

#[test]
fn the_calibration_is_in_the_digest_and_survives_transfer_and_adaptation() {
    let (model, config) = (Model::load_pretrained().unwrap(), RunConfig::default());
    let (scorer, digest) = (model.get_scorer(), model.compute_digest().unwrap());
    let fusion = scorer
        .get_fitted_fusion()
        .expect("the pretrained model is calibrated");
    let uncalibrated = model.with_scorer(scorer.clone().with_calibration(scorer.get_calibration()));
    assert_ne!(uncalibrated.compute_digest().unwrap(), digest);

    let frozen_part =
        FrozenPart::from_bytes(&model.serialize_frozen_part(&config).unwrap(), &config).unwrap();
    let transferred = frozen_part.build_model(&model.flatten_trainable_weights(&config).unwrap());
    assert_eq!(transferred.unwrap().compute_digest().unwrap(), digest);

    let mut corpus = generate_corpus(40, 3);
    for press in corpus
        .users
        .iter_mut()
        .flat_map(|user| &mut user.samples)
        .flat_map(|sample| &mut sample.presses)
    {
        press.hold = (press.hold).and_then(|hold| Millis::new(f64::from(hold.get()) + 100.0));
    }
    let adapted = model.with_statistics_from_corpus(&corpus).unwrap();
    assert_ne!(adapted.compute_digest().unwrap(), digest);
    assert_eq!(adapted.get_scorer().get_fitted_fusion(), Some(fusion));
    assert!(adapted.get_scorer().get_session_metric().is_some());
}
