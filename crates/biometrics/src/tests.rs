use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    Embedding, Plda, ScoreTable, Template, compute_equal_error_rate, find_equal_error_rate,
};

#[test]
fn the_equal_error_rate_matches_a_sweep_of_every_threshold() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for _ in 0..200 {
        let mut draw = |shift: f32| {
            (0..rng.random_range(1..40))
                .map(|_| rng.random::<f32>() + shift)
                .collect::<Vec<_>>()
        };
        let (mut genuine, mut impostor) = (draw(0.4), draw(0.0));
        let compute_fraction = |scores: &[f32], threshold: f32| {
            scores.iter().filter(|&&score| score <= threshold).count() as f64 / scores.len() as f64
        };
        let sweep: Vec<_> = genuine
            .iter()
            .chain(&impostor)
            .map(|&threshold| {
                (
                    compute_fraction(&genuine, threshold),
                    1.0 - compute_fraction(&impostor, threshold),
                )
            })
            .collect();
        let min_gap = sweep
            .iter()
            .map(|(a, b)| (a - b).abs())
            .fold(f64::MAX, f64::min);
        let mut curve: Vec<_> = sweep.iter().map(|&(frr, far)| (far, frr)).collect();
        curve.sort_by(|a, b| (a.0 - a.1).total_cmp(&(b.0 - b.1)));
        for actual in [
            compute_equal_error_rate(&mut genuine, &mut impostor),
            find_equal_error_rate(curve),
        ] {
            assert!(
                sweep
                    .iter()
                    .any(|(a, b)| (a - b).abs() == min_gap && (a + b) / 2.0 == actual)
            );
        }
    }
}

#[test]
fn metrics_of_a_small_table_match_known_values() {
    // Each sample is identified, but the second one's scores all lie low.
    let metrics = ScoreTable {
        user_count: 2,
        true_labels: vec![0, 1],
        scores: vec![5.0, 3.0, -4.0, -2.0],
    }
    .compute_metrics();
    assert_eq!(
        [
            metrics.accuracy,
            metrics.eer_closed,
            metrics.eer,
            metrics.eer_per_user
        ],
        [1.0, 0.0, 0.5, 0.5]
    );

    let tied = ScoreTable {
        user_count: 2,
        true_labels: vec![0, 1],
        scores: vec![1.0; 4],
    }
    .compute_metrics();
    assert_eq!([tied.accuracy, tied.eer_closed, tied.eer], [0.0, 0.5, 0.5]);
}

#[test]
fn longer_enrolments_and_probes_increase_score_magnitude() {
    let plda = Plda::new(vec![1.0; 192], [1.0, 0.0]);
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut point = |std: f32| {
        (0..192)
            .map(|_| std * rng.sample::<f32, _>(rand_distr::StandardNormal))
            .collect::<Vec<_>>()
    };
    let (genuine, impostor, noise) = (point(1.0), point(1.0), point(0.7));
    let sample = |user: &[f32], keys| Embedding {
        vector: user.iter().zip(&noise).map(|(a, b)| a + b).collect(),
        key_count: keys,
    };
    let template = |count| {
        Template::from_embeddings(&vec![
            Embedding {
                vector: genuine.clone(),
                key_count: 90.0
            };
            count
        ])
    };
    let score =
        |count, user: &[f32], keys| plda.compute_score(&template(count), &sample(user, keys));
    assert!(
        score(20, &genuine, 90.0) > score(20, &genuine, 10.0) && score(20, &genuine, 10.0) > 0.0
    );
    assert!(score(20, &genuine, 90.0) > score(1, &genuine, 90.0));
    assert!(score(20, &impostor, 90.0) < score(20, &impostor, 10.0).min(0.0));
    assert!(score(20, &genuine, 0.0).abs() < 1.0);
    assert_eq!(score(0, &genuine, 90.0), f32::MIN);
}

#[test]
fn a_template_weights_later_samples_more() {
    let make_embedding = |value| Embedding {
        vector: vec![value],
        key_count: 90.0,
    };
    let drifting = [vec![make_embedding(0.0); 10], vec![make_embedding(1.0); 10]].concat();
    let (weighted, unweighted) = (
        Template::from_embeddings(&drifting),
        Template::from_unordered_embeddings(&drifting),
    );
    assert!(
        (unweighted.mean[0] - 0.5).abs() <= 1e-6
            && (unweighted.noise_variance - 0.05).abs() <= 1e-6,
        "{unweighted:?}"
    );
    assert!((0.6..0.8).contains(&weighted.mean[0]), "{weighted:?}");
    assert!(weighted.noise_variance > unweighted.noise_variance);
}
