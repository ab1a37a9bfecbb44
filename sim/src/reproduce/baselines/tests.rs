use fed_biometrics::ScoreTable;
use fed_keystrokes::{Corpus, Key, Press, Sample, Synthetic};

use super::*;

const CLASSICAL: [fn(&Corpus, &Corpus) -> ScoreTable; 3] = [score_manhattan, score_lda, score_svm];

fn generate_split() -> (Corpus, Corpus) {
    Synthetic {
        users: 6,
        samples_per_user: 20..=20,
        keys_per_sample: 60..=60,
        ..Synthetic::default()
    }
    .generate()
    .split_by_time()
}

#[test]
fn each_baseline_identifies_six_synthetic_users() {
    let (train, test) = generate_split();
    let lstm = lstm::score_lstm(lstm::Input::Keys, &train, &test, 0, &mut |_| {}).unwrap();
    for (index, table) in CLASSICAL
        .map(|method| method(&train, &test))
        .iter()
        .chain([&lstm])
        .enumerate()
    {
        assert!(
            table.compute_metrics().accuracy > 0.7,
            "baseline {index}: {}",
            table.compute_metrics()
        );
    }
}

#[test]
fn a_score_does_not_depend_on_the_other_test_samples() {
    let (train, mut test) = generate_split();
    let before = CLASSICAL.map(|method| method(&train, &test));
    test.users[5].samples = test.users[0].samples.clone();
    for (method, before) in CLASSICAL.iter().zip(before) {
        assert_eq!(method(&train, &test).scores[..6], before.scores[..6]);
    }
}

#[test]
fn identical_samples_without_times_give_finite_scores() {
    let (mut corpus, _) = generate_split();
    let keystrokes = vec![Press {
        key: Key::SPACE,
        hold: None,
        flight: None,
    }];
    for user in &mut corpus.users {
        user.samples = vec![Sample {
            presses: keystrokes.clone(),
        }];
    }
    for method in CLASSICAL {
        assert!(
            method(&corpus, &corpus)
                .scores
                .iter()
                .all(|score| score.is_finite())
        );
    }
}
