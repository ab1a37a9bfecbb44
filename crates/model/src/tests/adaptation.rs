//! What the population statistics disclose and what they gain, on the pretrained model.

use std::sync::LazyLock;

use fed_biometrics::{
    Embedding, MIN_STATISTICS_CLIENTS, PopulationFit, STATISTICS_NORM_BOUND,
    STATISTICS_SENSITIVITY, StatisticsSum, Template, UserComparator,
};
use fed_config::RunConfig;
use fed_keystrokes::{Corpus, Millis, Synthetic};

use super::fixture::{Fixture, assert_close};
use crate::{Model, Scorer, SecretKey};

const MEMBER_COUNT: usize = 60;
/// The more there are, the smaller is the sampling error of an AUC.
const NON_MEMBER_COUNT: usize = 120;
const ENROLMENT_COUNT: usize = 5;

struct Population {
    model: Model,
    /// The members' enrolment samples.
    train: Corpus,
    /// The network's outputs for each user's enrolment and one probe. Members come first.
    outputs: Vec<Vec<Embedding>>,
}

/// Synthetic users who share a keyboard that the pretrained model has not seen.
static POPULATION: LazyLock<Population> = LazyLock::new(|| {
    let mut corpus = Synthetic {
        users: MEMBER_COUNT + NON_MEMBER_COUNT,
        samples_per_user: ENROLMENT_COUNT + 1..=ENROLMENT_COUNT + 1,
        ..Synthetic::default()
    }
    .generate();
    let samples = corpus.users.iter_mut().flat_map(|user| &mut user.samples);
    for press in samples.flat_map(|sample| &mut sample.presses) {
        let factor = 0.7 + 0.2 * f64::from(press.key.0 % 4);
        press.hold = (press.hold).and_then(|hold| Millis::new(f64::from(hold.get()) * factor));
    }
    let model = Model::load_pretrained().unwrap();
    let outputs = model
        .compute_outputs(&corpus.iter_samples().collect::<Vec<_>>())
        .unwrap();
    corpus.users.truncate(MEMBER_COUNT);
    Population {
        train: corpus.split_by_time().0,
        outputs: outputs
            .chunks(ENROLMENT_COUNT + 1)
            .map(Into::into)
            .collect(),
        model,
    }
});

static ADAPTED: LazyLock<Model> = LazyLock::new(|| {
    POPULATION
        .model
        .with_statistics_from_corpus(&POPULATION.train)
        .unwrap()
});

fn fit_scorer(model: &Model, corpus: &Corpus) -> Scorer {
    let fit = PopulationFit::from_users(&model.embed_corpus(corpus).unwrap());
    model
        .get_scorer()
        .with_population_fit(fit.unwrap())
        .unwrap()
}

fn whiten_users(scorer: &Scorer) -> Vec<Vec<Embedding>> {
    let users = POPULATION.outputs.iter();
    users
        .map(|user| scorer.whiten_outputs(user).unwrap())
        .collect()
}

/// For each user, `verify`'s score of their probe, and the log of their template's distance.
fn observe_users(scorer: &Scorer) -> Vec<[f32; 2]> {
    let observe_user = |samples: Vec<Embedding>| {
        let (enrolment, probe) = samples.split_at(ENROLMENT_COUNT);
        let mean = Template::from_unordered_embeddings(enrolment).mean;
        let axes = mean.iter().zip(scorer.get_between_variances());
        let distance: f32 = axes.map(|(x, between)| x * x / (between + 0.05)).sum();
        let margin = UserComparator::new(scorer, enrolment)
            .score_probe(scorer, probe)
            .margin;
        [margin, distance.ln()]
    };
    whiten_users(scorer).into_iter().map(observe_user).collect()
}

/// The AUC of each attack, which compares an observation under `scorer` with the pretrained one's.
fn measure_membership_auc(scorer: &Scorer) -> [f64; 2] {
    let (before, after) = (
        observe_users(POPULATION.model.get_scorer()),
        observe_users(scorer),
    );
    [0, 1].map(|attack| {
        let changes =
            (after.iter().zip(&before)).map(|(after, before)| after[attack] - before[attack]);
        let changes: Vec<f32> = changes.collect();
        let (members, others) = changes.split_at(MEMBER_COUNT);
        let count_below = |member: &f32| others.iter().filter(|&other| other < member).count();
        let pair_count: usize = members.iter().map(count_below).sum();
        let auc = pair_count as f64 / (MEMBER_COUNT * NON_MEMBER_COUNT) as f64;
        auc.max(1.0 - auc)
    })
}

#[test]
fn membership_inference_succeeds_only_with_the_full_scatter() {
    let Population { model, train, .. } = &*POPULATION;
    assert_ne!(
        ADAPTED.compute_digest().unwrap(),
        model.compute_digest().unwrap()
    );
    let defended = measure_membership_auc(ADAPTED.get_scorer());
    assert!(defended.iter().all(|&auc| auc <= 0.60), "{defended:?}");

    let undefended = measure_membership_auc(&fit_scorer(model, train));
    assert!(undefended.iter().all(|&auc| auc > 0.9), "{undefended:?}");
}

#[test]
fn the_statistics_reduce_false_accepts_for_non_members() {
    // False accepts and false rejects.
    let measure_errors = |scorer: &Scorer| {
        let users = whiten_users(scorer).split_off(MEMBER_COUNT);
        let mut error_counts = [0.0; 2];
        for (index, user) in users.iter().enumerate() {
            let comparator = UserComparator::new(scorer, &user[..ENROLMENT_COUNT]);
            for (other_index, other) in users.iter().enumerate() {
                let is_genuine = index == other_index;
                let is_accepted = comparator
                    .score_probe(scorer, &other[ENROLMENT_COUNT..])
                    .margin
                    >= 0.0;
                error_counts[usize::from(is_genuine)] += f64::from(is_accepted != is_genuine);
            }
        }
        let count = NON_MEMBER_COUNT as f64;
        [
            error_counts[0] / (count * (count - 1.0)),
            error_counts[1] / count,
        ]
    };
    let (before, after) = (
        measure_errors(POPULATION.model.get_scorer()),
        measure_errors(ADAPTED.get_scorer()),
    );
    assert!(
        after[0] < 0.7 * before[0] && after[1] <= 0.25,
        "{before:?} to {after:?}"
    );
}

#[test]
fn statistics_are_bounded_and_a_sum_of_noise_changes_nothing() {
    let Population { model, train, .. } = &*POPULATION;
    let compute_norm = |values: &[f32]| {
        values
            .iter()
            .map(|&x| f64::from(x).powi(2))
            .sum::<f64>()
            .sqrt()
    };
    let mut few = Corpus {
        users: train.users[..2].into(),
    };
    let mut values = model.compute_statistics(&few).unwrap();
    assert!((0.5..=STATISTICS_SENSITIVITY).contains(&compute_norm(&values)));
    let key = SecretKey::from_corpus(&few);
    model.add_statistics_noise(&mut values, &key, 3);
    assert!(compute_norm(&values) < STATISTICS_NORM_BOUND);

    let mut noise = vec![0.0; model.count_statistics()];
    model.add_statistics_noise(&mut noise, &key, 1);
    let mut sum = StatisticsSum::default();
    sum.add_partial_sum(noise.into_iter().map(f64::from), MEMBER_COUNT, MEMBER_COUNT);
    let sum = sum.into_vector();
    let expected = model.compute_digest().unwrap();
    assert_eq!(
        model
            .with_statistics_sum(&sum, 0.0)
            .unwrap()
            .compute_digest()
            .unwrap(),
        expected
    );
    assert!(model.with_statistics_sum(&sum[1..], 0.0).is_err());

    few.users = train.users[..MIN_STATISTICS_CLIENTS - 1].into();
    assert_eq!(
        model
            .with_statistics_from_corpus(&few)
            .unwrap()
            .compute_digest()
            .unwrap(),
        expected
    );
}

#[test]
fn a_fitted_population_is_centred_and_whitened() {
    let fixture = Fixture::new(RunConfig::default(), 12, 40);
    let model = fixture.build_model();
    let model = model.with_scorer(fit_scorer(&model, &fixture.corpus));
    let users = model.embed_corpus(&fixture.corpus).unwrap();
    let means: Vec<_> = users
        .iter()
        .map(|samples| Template::from_unordered_embeddings(samples).mean)
        .collect();
    for axis in 0..3 {
        let centre = means.iter().map(|mean| mean[axis]).sum::<f32>() / 12.0;
        let between = means.iter().map(|mean| mean[axis].powi(2)).sum::<f32>() / 12.0;
        let squares = users.iter().zip(&means).flat_map(|(samples, mean)| {
            samples.iter().map(|sample| {
                (sample.vector[axis] - mean[axis]).powi(2) / sample.compute_noise_variance()
            })
        });
        let actual = [
            centre,
            squares.sum::<f32>() / (12.0 * 39.0),
            between / model.get_scorer().get_between_variances()[axis],
        ];
        assert_close(
            &actual,
            &[0.0, 1.0, 1.0],
            0.05,
            "centre, within and between",
        );
    }
}
