//! Synthetic users, and the chronological split.

use fed_keystrokes::{Corpus, Sample};

#[test]
fn user_depends_only_on_seed_and_number() {
    let few = Corpus::generate_synthetic(2, 5);
    assert_eq!(few.users, Corpus::generate_synthetic(4, 5).users[..2]);
    assert_ne!(few, Corpus::generate_synthetic(2, 6));
}

#[test]
fn between_user_variation_exceeds_within_user() {
    let mean_hold = |samples: &[Sample]| {
        let holds = samples
            .iter()
            .flat_map(|s| &s.presses)
            .filter_map(|p| p.hold);
        holds.clone().map(|ms| f64::from(ms.get())).sum::<f64>() / holds.count() as f64
    };
    let corpus = Corpus::generate_synthetic(12, 0);
    let splits = corpus.users.iter().map(|user| user.split_by_time());
    let means: Vec<_> = splits.map(|(a, b)| (mean_hold(a), mean_hold(b))).collect();
    let within_user: f64 = means[1..].iter().map(|(a, b)| (a - b).abs()).sum();
    let between_users: f64 = means
        .windows(2)
        .map(|pair| (pair[0].0 - pair[1].1).abs())
        .sum();
    assert!(
        between_users > 4.0 * within_user,
        "{between_users} against {within_user}"
    );
}

#[test]
fn the_last_fifth_is_held_out_and_at_least_one() {
    let mut user = Corpus::generate_synthetic(1, 0).users.remove(0);
    for (samples, test_count) in [(14, 2), (10, 2), (9, 1), (4, 1), (1, 1), (0, 0)] {
        user.samples.truncate(samples);
        assert_eq!(
            user.split_by_time(),
            user.samples.split_at(samples - test_count)
        );
    }
}
