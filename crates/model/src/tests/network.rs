use fed_config::{RunConfig, Timing};
use fed_kernels::Dropout;
use fed_keystrokes::{Millis, Sample};

use super::fixture::{Fixture, assert_close, flatten_tensor, make_sample};
use crate::input::timing::{BIN_COUNT, quantize_time, write_smooth_bins};
use crate::input::vocabulary::Vocabulary;

fn list_run_configs() -> [RunConfig; 4] {
    let mut charbert = RunConfig::get_paper_preset();
    charbert.model.timing = Timing::None;
    [
        charbert,
        RunConfig::get_paper_preset(),
        RunConfig::get_peer_preset(),
        RunConfig::default(),
    ]
}

#[test]
fn every_tensor_gets_a_gradient() {
    for run_config in list_run_configs() {
        let fixture = Fixture::new(run_config, 3, 2);
        let model = fixture.build_model().with_gradients(|_| true).unwrap();
        let samples: Vec<_> = fixture
            .corpus
            .iter_samples()
            .map(|sample| &sample.presses)
            .collect();
        let outputs = model
            .network
            .forward(&model.build_batch(&samples), Dropout::new(0.1, 1))
            .unwrap();
        let store = outputs
            .sqr()
            .unwrap()
            .sum_all()
            .unwrap()
            .backward()
            .unwrap();
        for (spec, param) in &model.network.weights {
            let gradient = flatten_tensor(&param.gradient(&store).unwrap().expect(&spec.name));
            let largest = gradient
                .iter()
                .fold(0f32, |largest, value| largest.max(value.abs()));
            // A key's bias adds the same to every logit of a row, which the softmax undoes.
            assert_eq!(
                largest < 1e-5,
                spec.name.ends_with("key.bias"),
                "{}: {largest}",
                spec.name
            );
        }
    }
}

#[test]
fn a_result_does_not_depend_on_its_batch() {
    let samples = [
        "a",
        "   ",
        "it was the<<<",
        &"typing on, ".repeat(30),
        "in the end",
    ]
    .map(make_sample);
    for run_config in list_run_configs() {
        let model = Fixture::new(run_config, 3, 2).build_model();
        let batched = model.compute_outputs(&samples.each_ref()).unwrap();
        for (sample, batched) in samples.iter().zip(batched) {
            assert_close(
                &model.compute_outputs(&[sample]).unwrap()[0].vector,
                &batched.vector,
                1e-5,
                "outputs",
            );
        }
    }
}

#[test]
fn only_charbert_ignores_timing() {
    let (original, mut changed) = (make_sample("it was"), make_sample("it was"));
    changed.presses[3].hold = Millis::new(300.0);
    for run_config in list_run_configs() {
        let timed = run_config.model.timing != Timing::None;
        let model = Fixture::new(run_config, 3, 2).build_model();
        assert_eq!(
            model.compute_outputs(&[&original]).unwrap()
                != model.compute_outputs(&[&changed]).unwrap(),
            timed
        );
    }
}

#[test]
fn the_last_keystrokes_of_a_long_sample_affect_the_output() {
    let long = make_sample(&"xyz, ".repeat(500));
    let mut changed = long.clone();
    changed.presses[2497].hold = Millis::new(390.0);
    for run_config in [RunConfig::get_peer_preset(), RunConfig::default()] {
        let model = Fixture::new(run_config, 3, 2).build_model();
        assert_ne!(
            model.compute_outputs(&[&long]).unwrap(),
            model.compute_outputs(&[&changed]).unwrap()
        );
        let batch = model.build_batch(&[&long.presses]);
        assert!(
            batch
                .windows
                .ranges()
                .iter()
                .all(|window| window.len() <= 64)
        );
        assert_eq!(batch.tokens.len() - 2 * batch.windows.ranges().len(), 2000);
    }
}

#[test]
fn an_empty_sample_has_a_key_count_of_zero() {
    let model = Fixture::new(RunConfig::default(), 2, 2).build_model();
    assert_eq!(
        model.embed_samples(&[&Sample::default()]).unwrap()[0].key_count,
        0.0
    );
}

#[test]
fn tokens_record_their_first_and_last_keystroke_index() {
    let words = "[UNK] [CLS] [SEP] [unused0] typ ##ing . The the".replace(' ', "\n");
    let vocabulary = Vocabulary::parse(words, 9, "test").unwrap();
    let tokens = vocabulary.tokenize(&make_sample("the typing.<zz ;").presses, 100);
    let actual: Vec<_> = tokens
        .iter()
        .map(|token| (token.id, token.first - 100, token.last - 100))
        .collect();
    assert_eq!(
        actual,
        [
            (8, 0, 2),
            (4, 4, 6),
            (5, 7, 9),
            (6, 10, 10),
            (3, 11, 11),
            (0, 12, 13),
            (0, 15, 15)
        ]
    );
}

#[test]
fn times_are_quantized_and_binned() {
    assert_eq!(
        [-1.0, 0.0, 9.0, 10.0, 1500.0].map(|ms| quantize_time(Millis::new(ms))),
        [0, 1, 1, 2, 151]
    );

    let mut presses = make_sample("ab").presses;
    (presses[0].hold, presses[0].flight) = (Millis::new(400.0), None);
    (presses[1].hold, presses[1].flight) = (Millis::new(5.0), Millis::new(200.0));
    let mut rows = vec![0.0; 2 * 3 * BIN_COUNT];
    write_smooth_bins(&presses, 3, &mut rows);
    let peak = |bins: &[f32]| bins.iter().position(|&value| value > 0.88);
    // asinh(200 / 60) lies 10.2 steps above asinh(20 / 60); the gap of -200 is the lowest bin.
    assert_eq!(
        rows.chunks(BIN_COUNT).map(peak).collect::<Vec<_>>(),
        [Some(23), None, None, Some(0), Some(10), Some(0)]
    );
    assert_close(
        &rows[21..24],
        &[(-2f32).exp(), (-0.5f32).exp(), 1.0],
        1e-5,
        "a bell curve",
    );
}
