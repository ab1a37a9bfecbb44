//! The timing head, with random weights.

use fed_config::RunConfig;
use fed_keystrokes::{Millis, Press};

use super::fixture::{Fixture, assert_close, flatten_tensor, make_sample};
use crate::{Model, Role};

const TEXT: &str = "it was the end of the day, and then some";

fn build_model() -> Model {
    let model = Fixture::new(RunConfig::default(), 2, 2).build_model();
    model
        .with_new_timing_head(&[make_sample(TEXT).presses], 3)
        .unwrap()
}

/// The log likelihood of each keystroke: the population's, and then the enrolled user's.
fn compute_log_likelihoods(model: &Model, probe: &[Press]) -> Vec<Vec<f32>> {
    let enrolments = [make_sample("and then it was some day").presses];
    let rows = model.forward_timing_head(&enrolments, &[probe], 2, |pass, _| pass.checked_sub(1));
    rows.unwrap().to_vec2().unwrap()
}

#[test]
fn a_prediction_depends_on_earlier_times_and_not_on_later_ones() {
    let (model, original) = (build_model(), make_sample(TEXT).presses);
    let expected = compute_log_likelihoods(&model, &original);
    for index in [1, 8, 9, 20] {
        let mut changed = original.clone();
        (changed[index].hold, changed[index].flight) = (Millis::new(30.0), Millis::new(900.0));
        for (actual, expected) in compute_log_likelihoods(&model, &changed)
            .iter()
            .zip(&expected)
        {
            assert_eq!(actual[..index], expected[..index]);
            assert_ne!(actual[index + 1], expected[index + 1]);
        }
    }
}

#[test]
fn a_prediction_does_not_depend_on_its_own_target() {
    // An unknown time has no term. So the terms add up only if all come from one distribution.
    let (model, index) = (build_model(), 9);
    let compute_with_times = |hold, flight| {
        let mut presses = make_sample(TEXT).presses;
        (presses[index].hold, presses[index].flight) = (hold, flight);
        compute_log_likelihoods(&model, &presses)[1][index]
    };
    for (hold, flight) in [(30.0, 900.0), (200.0, 40.0)] {
        let (hold, flight) = (Millis::new(hold), Millis::new(flight));
        let sum = compute_with_times(hold, None) + compute_with_times(None, flight);
        assert!(sum < -1.0);
        assert_close(&[compute_with_times(hold, flight)], &[sum], 1e-5, "joint");
    }
}

#[test]
fn a_merged_template_gives_the_ratios_of_the_training_pass() {
    let model = build_model();
    let [enrolment, probe] =
        ["and then it was some day", TEXT].map(|text| make_sample(text).presses);
    let encoded_probe = model.encode_timing_probe(&[&probe]).unwrap();
    let compute_ratios = |template| {
        let reference = model.decode_timing_template(template).unwrap();
        model
            .compute_timing_ratios(&encoded_probe, &reference)
            .unwrap()
    };
    let mut merged = model.build_timing_template(&[&enrolment]).unwrap();
    let [population, user] = &compute_log_likelihoods(&model, &probe)[..] else {
        panic!("expected 2 passes");
    };
    let expected = Vec::from_iter(
        user.iter()
            .zip(population)
            .map(|(user, population)| user - population),
    );
    let single = merged.clone();
    assert_close(&compute_ratios(&single), &expected, 1e-4, "one sample");

    merged.merge_template(&model.build_timing_template(&[&probe]).unwrap(), 1.0);
    let whole = model.build_timing_template(&[&enrolment, &probe]).unwrap();
    assert_close(
        &compute_ratios(&merged),
        &compute_ratios(&whole),
        1e-4,
        "two samples",
    );
}

#[test]
fn every_weight_of_the_head_gets_a_gradient() {
    let is_trainable =
        |spec: &crate::TensorSpec| spec.is_in_timing_head() && spec.role != Role::Buffer;
    let model = build_model().with_gradients(is_trainable).unwrap();
    let presses = make_sample(TEXT).presses;
    let log_likelihoods =
        model.forward_timing_head(std::slice::from_ref(&presses), &[&presses], 1, |_, _| {
            Some(0)
        });
    let gradients = log_likelihoods
        .unwrap()
        .sum_all()
        .unwrap()
        .backward()
        .unwrap();
    for (spec, param) in model.get_named_params() {
        let gradient = param.gradient(&gradients).unwrap();
        let is_nonzero = gradient
            .is_some_and(|gradient| flatten_tensor(&gradient).iter().any(|&value| value != 0.0));
        assert_eq!(is_nonzero, is_trainable(spec), "{}", spec.name);
    }
}
