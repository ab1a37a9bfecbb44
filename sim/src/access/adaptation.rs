//! The effect of `verify --adapt` on the enrolled user, and on impostors who keep trying.

use std::fmt;

use anyhow::Result;
use fed_access::{Far, Models, Profile, Verifier};
use fed_keystrokes::Sample;
use serde::Serialize;

use super::population::{Population, map_users};
use super::proportion::Proportion;

#[derive(Default, Serialize)]
pub struct AdaptationMetrics {
    /// Test samples in order, each verified before the profile may take it in.
    false_rejects: Comparison,
    /// Test samples that a profile took in.
    genuine_updates: Proportion,
    /// Impostors' test samples, after the user's own test samples have adapted the profile.
    false_accepts: Comparison,
    /// An impostor's test samples, after they have tried all of their enrolment samples.
    false_accepts_after_attempts: Comparison,
    /// Pairs of a profile and an impostor in which an attempt changed the profile.
    impostor_updates: Proportion,
}

#[derive(Default, Serialize)]
struct Comparison {
    fixed: Proportion,
    adapted: Proportion,
}

impl Comparison {
    fn record_trial(&mut self, fixed: bool, adapted: bool) {
        self.fixed.record_trial(fixed);
        self.adapted.record_trial(adapted);
    }

    fn merge(&mut self, other: &Self) {
        self.fixed = self.fixed.merge(other.fixed);
        self.adapted = self.adapted.merge(other.adapted);
    }
}

pub(super) fn measure_adaptation(
    population: &Population,
    models: &Models,
    far: Far,
) -> Result<AdaptationMetrics> {
    let user_count = population.verifiers.len();
    let runs = map_users("adapting", user_count, |user| {
        adapt_to_user(population, user, models, far)
    })?;
    let (mut results, adapted): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let verifiers = [population.verifiers.clone(), adapted].concat();
    results.extend(map_users("attempting", user_count, |impostor| {
        attempt_profiles(population, &verifiers, impostor, models, far)
    })?);
    let mut total = AdaptationMetrics::default();
    for result in &results {
        total.false_rejects.merge(&result.false_rejects);
        total.false_accepts.merge(&result.false_accepts);
        (total.false_accepts_after_attempts).merge(&result.false_accepts_after_attempts);
        total.genuine_updates = total.genuine_updates.merge(result.genuine_updates);
        total.impostor_updates = total.impostor_updates.merge(result.impostor_updates);
    }
    Ok(total)
}

/// Also returns the verifier after the user's last test sample.
fn adapt_to_user(
    population: &Population,
    user: usize,
    models: &Models,
    far: Far,
) -> Result<(AdaptationMetrics, Verifier)> {
    let (mut metrics, fixed) = (AdaptationMetrics::default(), &population.verifiers[user]);
    let (mut profile, mut adapted) = (fixed.get_profile().clone(), fixed.clone());
    for sample in population.test_samples[user] {
        let is_accepted = adapted.verify(sample, far)?.accepted;
        (metrics.false_rejects).record_trial(!fixed.verify(sample, far)?.accepted, !is_accepted);
        let is_updated = is_accepted && profile.adapt(sample, None, models)?;
        metrics.genuine_updates.record_trial(is_updated);
        if is_updated {
            adapted = Verifier::new(profile.clone(), models)?;
        }
    }
    Ok((metrics, adapted))
}

/// `verifiers` has every user's fixed verifier, followed by every user's adapted one.
fn attempt_profiles(
    population: &Population,
    verifiers: &[Verifier],
    impostor: usize,
    models: &Models,
    far: Far,
) -> Result<AdaptationMetrics> {
    let verify_samples = |verifiers, samples: &[Sample]| {
        let rows = samples
            .iter()
            .map(|s| Verifier::verify_each(verifiers, s, far));
        rows.collect::<fed_access::Result<Vec<_>>>()
    };
    let (attempts, tests) = (
        population.enrolment_samples[impostor],
        population.test_samples[impostor],
    );
    let attempt_verdicts = verify_samples(&population.verifiers, attempts)?;
    let test_verdicts = verify_samples(verifiers, tests)?;
    let (mut metrics, user_count) = (AdaptationMetrics::default(), population.verifiers.len());
    for user in (0..user_count).filter(|&user| user != impostor) {
        let mut attacked: Option<Profile> = None;
        for (sample, verdicts) in attempts.iter().zip(&attempt_verdicts) {
            // Until the first update, the fixed verifier's verdict is the profile's.
            if attacked.is_none() && !verdicts[user].accepted {
                continue;
            }
            let mut profile = attacked
                .as_ref()
                .unwrap_or(verifiers[user].get_profile())
                .clone();
            if profile.adapt(sample, None, models)? {
                attacked = Some(profile);
            }
        }
        metrics.impostor_updates.record_trial(attacked.is_some());
        let attacked = attacked.map(|p| Verifier::new(p, models)).transpose()?;
        for (sample, verdicts) in tests.iter().zip(&test_verdicts) {
            let fixed = verdicts[user].accepted;
            (metrics.false_accepts).record_trial(fixed, verdicts[user_count + user].accepted);
            let is_accepted = match &attacked {
                Some(verifier) => verifier.verify(sample, far)?.accepted,
                None => fixed,
            };
            (metrics.false_accepts_after_attempts).record_trial(fixed, is_accepted);
        }
    }
    Ok(metrics)
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} fixed, {} adapted", self.fixed, self.adapted)
    }
}

impl fmt::Display for AdaptationMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "users' samples taken in        {}\n\
             false rejects                  {}\n\
             false accepts                  {}\n\
             impostors taken in             {}\n\
             false accepts after attempts   {}",
            self.genuine_updates,
            self.false_rejects,
            self.false_accepts,
            self.impostor_updates,
            self.false_accepts_after_attempts
        )
    }
}
