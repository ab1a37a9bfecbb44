//! The fusion, its fit and the session metric, on synthetic terms and embeddings.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::fusion::Term;
use crate::{
    Condition, Embedding, Far, Fusion, Plda, PopulationFit, ProbeWindow, ScoreTerms, SessionMetric,
    UserComparator, fit_fusion, set_timing_terms,
};

/// Shared equipment raises `distance`, and with it the similarity of genuine and impostor trials.
fn draw_condition(distance: f32, has_short_probes: bool, rng: &mut impl Rng) -> Condition {
    let mut draw_trials = |count: usize, mean: f32| {
        let draw_trial = |_| {
            let mut terms = ScoreTerms::default();
            for term in [Term::Cosine, Term::TimingRatio] {
                terms[term] = mean + distance + rng.sample::<f32, _>(StandardNormal);
            }
            (terms[Term::Distance], terms[Term::Bias]) = (distance, 1.0);
            terms
        };
        Vec::from_iter((0..count).map(draw_trial))
    };
    Condition {
        genuine: draw_trials(1000, 3.0),
        impostor: draw_trials(8000, 0.0),
        user_count: 20,
        has_short_probes,
        is_simulated: false,
    }
}

fn fit_conditions(distances: [f32; 2], rng: &mut impl Rng) -> Fusion {
    let conditions = [false, true]
        .map(|is_short| distances.map(|distance| draw_condition(distance, is_short, rng)));
    fit_fusion(&Vec::from_iter(conditions.iter().flatten()), true).unwrap()
}

#[test]
fn a_fitted_threshold_holds_on_new_trials_of_every_condition() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let fusion = fit_conditions([0.0, 2.0], &mut rng);
    for distance in [0.0, 1.0, 2.0] {
        let condition = draw_condition(distance, false, &mut rng);
        let compute_accept_rate = |trials: &[ScoreTerms], has_timing, far| {
            let scores = trials
                .iter()
                .map(|terms| fusion.compute_score(terms, has_timing));
            scores
                .filter(|score| Far::new(far).unwrap().accepts(score.margin))
                .count() as f64
                / trials.len() as f64
        };
        for (has_timing, far) in [(true, 0.01), (false, 0.01), (true, 0.05)] {
            let actual = compute_accept_rate(&condition.impostor, has_timing, far);
            assert!(
                (0.4 * far..1.5 * far).contains(&actual),
                "{actual} for {far}"
            );
        }
        // At a FAR of 1%, two independent terms allow 97% and one allows 75%.
        let [fused, alone] = [true, false]
            .map(|has_timing| compute_accept_rate(&condition.genuine, has_timing, 0.01));
        assert!(fused > 0.94 && alone < 0.8, "{fused} {alone}");
    }
}

#[test]
fn distance_never_raises_a_fitted_margin() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut conditions = [(0.0, false), (2.0, false), (0.0, true)]
        .map(|(distance, is_short)| draw_condition(distance, is_short, &mut rng));
    // Now the distant condition is the one with low scores.
    let Condition {
        genuine, impostor, ..
    } = &mut conditions[1];
    genuine
        .iter_mut()
        .chain(impostor)
        .for_each(|terms| terms[Term::Distance] = -2.0);
    let fusion = fit_fusion(&conditions.each_ref(), true).unwrap();
    assert_eq!(fusion.timing_stage.margin[Term::Distance], 0.0);
    conditions[0].impostor[0][Term::Cosine] = f32::NAN;
    assert_eq!(fit_fusion(&conditions.each_ref(), true), None);
    assert_eq!(fit_fusion(&[], true), None);
}

#[test]
fn the_cascade_skips_most_impostors_and_few_genuine_trials() {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let (fusion, condition) = (
        fit_conditions([0.0, 0.0], &mut rng),
        draw_condition(0.0, false, &mut rng),
    );
    let count_skipped = |trials: &[ScoreTerms]| {
        trials
            .iter()
            .filter(|terms| !fusion.needs_timing(terms))
            .count()
    };
    assert!(count_skipped(&condition.genuine) < 10 && count_skipped(&condition.impostor) > 4000);
    for terms in condition
        .impostor
        .iter()
        .filter(|terms| !fusion.needs_timing(terms))
    {
        let mut changed = *terms;
        set_timing_terms(&mut changed, &[5.0; 100]);
        assert_eq!(
            fusion.compute_score(&changed, true),
            fusion.compute_score(terms, true)
        );
    }
}

#[test]
fn a_stored_fusion_round_trips_and_must_be_complete_and_finite() {
    let mut values = Vec::from_iter((0..Fusion::VALUE_COUNT).map(|index| index as f32));
    assert_eq!(Fusion::from_values(&values).unwrap().to_values(), values);
    assert_eq!(Fusion::from_values(&values[1..]), None);
    values[3] = f32::INFINITY;
    assert_eq!(Fusion::from_values(&values), None);
}

fn make_embedding(leading_values: [f32; 2]) -> Embedding {
    Embedding {
        vector: [&leading_values[..], &[0.0; 6]].concat(),
        key_count: 90.0,
    }
}

#[test]
fn an_uncalibrated_model_keeps_the_weights_of_version_1() {
    let plda = Plda::new(vec![1.0; 8], [1.0, 0.0]);
    let (enrolment, probe) = ([make_embedding([8.0, 0.0])], make_embedding([3.0, 4.0]));
    let score = UserComparator::new(&plda, &enrolment).score_window(&plda, &probe, &[]);
    let ratio = plda.compute_score(&crate::Template::from_embeddings(&enrolment), &probe);
    let (cosine, distance, noise, length) = (0.6, 4f32.ln(), 0.33, 90f32.ln());
    let margin = 0.3 * ratio + 10.0 * cosine - (1.8 + 4.2) * distance - 18.0 * (distance - 0.9)
        + 6.0 * noise
        - length
        - 2.9;
    let support =
        0.8 * ratio + 10.0 * cosine + (0.7 - 6.5) * distance + 8.0 * noise - 1.9 * length + 3.4;
    assert_eq!(score.ratio, ratio);
    assert!(
        (score.margin - margin / 3.0).abs() < 1e-4 && (score.support - support).abs() < 1e-4,
        "{score:?}"
    );
}

#[test]
fn the_session_metric_attenuates_session_changes_in_any_axes() {
    // Sessions differ on the second axis alone.
    let [first, second] = [[0.0, 5.0], [0.0, -5.0]].map(make_embedding);
    let metric = SessionMetric::from_pairs(&[1.0; 8], &[[&first.vector, &second.vector]]).unwrap();
    let compute_cosine = |metric: &SessionMetric, template, probe| {
        let plda = Plda::new(vec![1.0; 8], [1.0, 0.0]).with_session_metric(Some(metric.clone()));
        let comparator = UserComparator::new(&plda, &[make_embedding(template)]);
        comparator.compute_terms(&plda, &ProbeWindow::new(&plda, &make_embedding(probe)))
            [Term::SessionCosine]
    };
    let expected = compute_cosine(&metric, [1.0, 1.0], [1.0, -3.0]);
    assert!(expected > 0.98 && compute_cosine(&metric, [1.0, 1.0], [-1.0, 1.0]) < -0.98);

    // The new second axis is the sum of the old first two.
    let mut axes = Vec::from_iter((0..64).map(|index| f32::from(index % 9 == 0)));
    axes[1] = 1.0;
    let fit = PopulationFit {
        centre: vec![0.0; 8],
        axes,
        between: vec![1.0; 8],
    };
    let actual = compute_cosine(
        &metric.with_population_fit(&fit).unwrap(),
        [1.0, 2.0],
        [1.0, -2.0],
    );
    assert!((actual - expected).abs() < 1e-5, "{actual} for {expected}");
}
