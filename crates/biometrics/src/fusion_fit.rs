//! Fits a [`Fusion`] to trials, by logistic regression under a limit on each condition's FAR.

use nalgebra::{DVector, SMatrix, SVector};

use crate::fusion::{EMBEDDING_TERM_COUNT, Fusion, ScoreTerms, ScoreWeights, TERM_COUNT, Term};
use crate::threshold::Far;

type Vector = SVector<f64, TERM_COUNT>;

/// Keeps the weights finite when the two kinds of trial do not overlap.
const RIDGE: f64 = 2e-6;
const NEWTON_STEP_COUNT: usize = 12;
const REWEIGHTING_STEP_COUNT: usize = 40;
/// The least weight of a condition's impostors, however few of them are accepted.
const MIN_IMPOSTOR_WEIGHT: f64 = 0.05;
/// A condition with fewer genuine trials has proportionally less weight on them.
const FULL_WEIGHT_GENUINE_COUNT: usize = 30;
/// The weight of false rejects of short probes in the margin, relative to those of whole windows.
const SHORT_PROBE_WEIGHT: f64 = 0.3;
/// The same, for false rejects under a simulated condition.
const SIMULATED_WEIGHT: f64 = 0.1;
/// The fit aims at this fraction of the default FAR, because a few similar pairs decide a small
/// population's rate, and other users' rates scatter around it.
const FAR_HEADROOM: f64 = 0.65;
/// The limit under a simulated condition, which is more extreme than real equipment.
const SIMULATED_FAR: f64 = 0.03;
/// The fraction of genuine trials on which the cascade may skip the timing head.
const SKIPPED_GENUINE_FRACTION: f64 = 0.003;

/// Whatever the trials suggest, more similarity must not lower a score.
const SIMILARITY_SIGNS: &[(Term, f64)] = &[
    (Term::Plda, 1.0),
    (Term::Cosine, 1.0),
    (Term::SessionCosine, 1.0),
    (Term::TimingRatio, 1.0),
    (Term::TimingStatistic, 1.0),
];

/// More distance from the population must not raise a score that decides, so that it stays safe on
/// equipment that the trials do not cover.
const DISTANCE_SIGNS: &[(Term, f64)] = &[
    (Term::Distance, -1.0),
    (Term::ExcessDistance, -1.0),
    (Term::OutOfRangeDistance, -1.0),
    (Term::ProbeDistance, -1.0),
    (Term::ExcessProbeDistance, -1.0),
];

/// The trials of one population, enrolment length and probe length.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    pub genuine: Vec<ScoreTerms>,
    pub impostor: Vec<ScoreTerms>,
    /// The number of real users: 0 for a simulated condition.
    pub user_count: usize,
    /// Whether the probes are shorter than a window of `verify`, as those of a sequential test are.
    pub has_short_probes: bool,
    /// A simulated condition guards the margin and the support, and has no part in the ratio.
    pub is_simulated: bool,
}

/// Fits both stages. At the default threshold, no real condition's FAR exceeds the default [`Far`] in
/// either. Returns `None` if a term is not finite, or if a kind of trial is missing.
pub fn fit_fusion(conditions: &[&Condition], has_timing: bool) -> Option<Fusion> {
    let embedding_stage = fit_stage(conditions, EMBEDDING_TERM_COUNT)?;
    let real_conditions = conditions
        .iter()
        .filter(|condition| !condition.is_simulated);
    let genuine = real_conditions.flat_map(|condition| &condition.genuine);
    let fusion = Fusion {
        timing_stage: match has_timing {
            true => fit_stage(conditions, TERM_COUNT)?,
            false => embedding_stage,
        },
        cascade_threshold: compute_quantile(
            compute_scores(genuine, &embedding_stage.ratio),
            SKIPPED_GENUINE_FRACTION,
        )?,
        embedding_stage,
    };
    Fusion::from_values(&fusion.to_values())
}

/// Uses the first `term_count` terms.
fn fit_stage(conditions: &[&Condition], term_count: usize) -> Option<ScoreWeights> {
    let build_regression =
        |signs: &[&[(Term, f64)]], get_weights: &dyn Fn(&Condition) -> [f64; 2]| {
            let weighted = conditions
                .iter()
                .map(|&condition| (condition, get_weights(condition)));
            Regression {
                conditions: weighted
                    .filter(|(condition, weights)| {
                        weights[0] > 0.0 && !condition.impostor.is_empty()
                    })
                    .collect(),
                signs: signs.concat(),
                term_count,
            }
        };
    let select_weight = |is_reduced: bool, weight: f64| if is_reduced { weight } else { 1.0 };
    let get_genuine_weight = |condition: &Condition| {
        select_weight(condition.has_short_probes, SHORT_PROBE_WEIGHT)
            * select_weight(condition.is_simulated, SIMULATED_WEIGHT)
    };
    // The ratio ranks users in any population, so each real user has the same weight in it.
    let max_user_count = conditions
        .iter()
        .map(|condition| condition.user_count)
        .max()?;
    let ratio = build_regression(&[SIMILARITY_SIGNS], &|condition| {
        [get_genuine_weight(condition) * condition.user_count as f64 / max_user_count as f64; 2]
    });
    let signs = [SIMILARITY_SIGNS, DISTANCE_SIGNS];
    let support = build_regression(&signs, &|condition| [condition.has_short_probes.into(); 2]);
    let margin = build_regression(&signs, &|condition| [get_genuine_weight(condition), 1.0]);
    Some(ScoreWeights {
        ratio: to_terms(&ratio.fit_weights()?),
        margin: fit_margin(margin)?,
        support: to_terms(&support.fit_weights()?),
    })
}

fn get_target_far(condition: &Condition) -> f64 {
    match condition.is_simulated {
        true => SIMULATED_FAR,
        false => FAR_HEADROOM * Far::default().get_rate(),
    }
}

/// Dual ascent: the weight of a condition's impostors rises while its FAR exceeds the target. The
/// steps oscillate, so the result is the one with the fewest false rejects at its own threshold.
fn fit_margin(mut regression: Regression) -> Option<ScoreTerms> {
    let (mut weights, mut candidates) = (regression.fit_weights()?, Vec::new());
    for step in 0..REWEIGHTING_STEP_COUNT {
        let step_size = 1.0 - 0.9 * step as f64 / REWEIGHTING_STEP_COUNT as f64;
        for (condition, [_, impostor_weight]) in &mut regression.conditions {
            let scores = compute_scores(&condition.impostor, &to_terms(&weights));
            let far =
                scores.iter().filter(|&&score| score >= 0.0).count() as f64 / scores.len() as f64;
            let factor = (far / get_target_far(condition) + 0.1) / 1.1;
            *impostor_weight = (*impostor_weight * factor.clamp(0.6, 2.0).powf(step_size))
                .max(MIN_IMPOSTOR_WEIGHT);
        }
        weights = regression.improve_weights(weights, 1)?;
        let margin = normalise_margin(&regression, to_terms(&weights))?;
        let false_reject_rates =
            regression
                .conditions
                .iter()
                .map(|(condition, [genuine_weight, _])| {
                    let scores = compute_scores(&condition.genuine, &margin);
                    let rejected_count = scores.iter().filter(|&&score| score < 0.0).count();
                    genuine_weight * rejected_count as f64
                        / scores.len().max(FULL_WEIGHT_GENUINE_COUNT) as f64
                });
        candidates.push((false_reject_rates.sum::<f64>(), margin));
    }
    Some(
        candidates
            .iter()
            .rev()
            .min_by(|a, b| a.0.total_cmp(&b.0))?
            .1,
    )
}

/// Moves zero to the lowest threshold at which every condition meets its target, and scales to the
/// largest standard deviation of a real condition's impostors.
fn normalise_margin(regression: &Regression, mut weights: ScoreTerms) -> Option<ScoreTerms> {
    let (mut threshold, mut impostor_std) = (f32::MIN, 0f32);
    for (condition, _) in &regression.conditions {
        let scores = compute_scores(&condition.impostor, &weights);
        if !condition.is_simulated {
            impostor_std = impostor_std.max(DVector::from_column_slice(&scores).variance().sqrt());
        }
        // The offset keeps the quantile's own trial rejected after rounding.
        threshold =
            threshold.max(compute_quantile(scores, 1.0 - get_target_far(condition))? + 1e-3);
    }
    weights[Term::Bias] -= threshold;
    Some(ScoreTerms(weights.0.map(|weight| weight / impostor_std)))
}

struct Regression<'a> {
    /// Each with the total weight of its genuine trials and of its impostor trials.
    conditions: Vec<(&'a Condition, [f64; 2])>,
    /// The terms whose weight must not have the other sign.
    signs: Vec<(Term, f64)>,
    term_count: usize,
}

impl Regression<'_> {
    fn fit_weights(&self) -> Option<Vector> {
        self.improve_weights(Vector::zeros(), NEWTON_STEP_COUNT)
    }

    /// Projected Newton steps, each halved until it lowers the loss.
    fn improve_weights(&self, mut weights: Vector, step_count: usize) -> Option<Vector> {
        for _ in 0..step_count {
            let (mut gradient, mut hessian) = (
                weights * RIDGE,
                SMatrix::<f64, TERM_COUNT, TERM_COUNT>::identity() * RIDGE,
            );
            for (terms, weight) in self.iter_signed_trials() {
                let error = 1.0 / (1.0 + terms.dot(&weights).exp());
                gradient -= terms * (weight * error);
                // Most trials are far from the threshold, and add nothing to the curvature.
                if error > 1e-4 {
                    hessian.ger(weight * error * (1.0 - error), &terms, &terms, 1.0);
                }
            }
            let bounded_terms = self.signs.iter().map(|&(term, sign)| (term as usize, sign));
            let fixed_terms = bounded_terms
                .clone()
                .filter(|&(term, sign)| weights[term] == 0.0 && sign * gradient[term] > 0.0);
            for term in Vec::from_iter(
                fixed_terms
                    .map(|(term, _)| term)
                    .chain(self.term_count..TERM_COUNT),
            ) {
                hessian.fill_row(term, 0.0);
                hessian.fill_column(term, 0.0);
                (hessian[(term, term)], gradient[term]) = (1.0, 0.0);
            }
            let (step, loss) = (
                hessian.cholesky()?.solve(&gradient),
                self.compute_loss(&weights),
            );
            let mut candidates = (0..12).map(|halving_count| {
                let mut candidate = weights - step / f64::from(1 << halving_count);
                for (term, sign) in bounded_terms.clone() {
                    candidate[term] = sign * (sign * candidate[term]).max(0.0);
                }
                candidate
            });
            match candidates.find(|candidate| self.compute_loss(candidate) < loss) {
                Some(candidate) => weights = candidate,
                None => break,
            }
        }
        Some(weights)
    }

    fn compute_loss(&self, weights: &Vector) -> f64 {
        let losses = self.iter_signed_trials().map(|(terms, weight)| {
            let score = terms.dot(weights);
            weight * ((-score.abs()).exp().ln_1p() - score.min(0.0))
        });
        losses.sum::<f64>() + 0.5 * RIDGE * weights.norm_squared()
    }

    /// Each trial's terms, negated for an impostor, and its weight.
    fn iter_signed_trials(&self) -> impl Iterator<Item = (Vector, f64)> {
        let condition_count = self.conditions.len() as f64;
        self.conditions
            .iter()
            .flat_map(move |&(condition, [genuine_weight, impostor_weight])| {
                let genuine_count = condition.genuine.len().max(FULL_WEIGHT_GENUINE_COUNT);
                let kinds = [
                    (
                        &condition.genuine,
                        1.0,
                        genuine_weight / genuine_count as f64,
                    ),
                    (
                        &condition.impostor,
                        -1.0,
                        impostor_weight / condition.impostor.len() as f64,
                    ),
                ];
                kinds.into_iter().flat_map(move |(trials, sign, weight)| {
                    trials.iter().map(move |terms| {
                        (
                            Vector::from(terms.0.map(f64::from)) * sign,
                            weight / condition_count,
                        )
                    })
                })
            })
    }
}

fn to_terms(weights: &Vector) -> ScoreTerms {
    ScoreTerms(weights.cast().into())
}

fn compute_scores<'a>(
    trials: impl IntoIterator<Item = &'a ScoreTerms>,
    weights: &ScoreTerms,
) -> Vec<f32> {
    trials
        .into_iter()
        .map(|terms| terms.compute_weighted_sum(weights))
        .collect()
}

fn compute_quantile(mut scores: Vec<f32>, fraction: f64) -> Option<f32> {
    let index = (fraction * scores.len() as f64) as usize;
    (index < scores.len()).then(|| *scores.select_nth_unstable_by(index, f32::total_cmp).1)
}
