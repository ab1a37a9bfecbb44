//! The error rates of `verify` and `identify` on each user's test samples.

use std::fmt;

use anyhow::Result;
use fed_access::{Far, Verifier};
use fed_biometrics::compute_equal_error_rate;
use serde::Serialize;

use super::population::{Population, map_users};
use super::proportion::Proportion;

/// Every test sample against every profile.
#[derive(Serialize)]
pub struct VerificationMetrics {
    pub(super) false_accepts: Proportion,
    /// Samples that cannot be scored count as rejected.
    pub(super) false_rejects: Proportion,
    /// The equal error rate of one threshold for all users. Absent for a fixed phrase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) eer: Option<f64>,
}

/// Open-set identification: only the first half of the users is enrolled.
#[derive(Serialize)]
pub struct IdentificationMetrics {
    profiles: usize,
    #[serde(rename = "named_rightly")]
    true_identifications: Proportion,
    #[serde(rename = "named_wrongly")]
    misidentifications: Proportion,
    #[serde(rename = "strangers_named")]
    false_positive_identifications: Proportion,
}

pub(super) fn measure_verification(
    population: &Population,
    far: Far,
) -> Result<VerificationMetrics> {
    let errors = map_users("verifying", population.verifiers.len(), |user| {
        let (mut accepts, mut rejects) = (Proportion::default(), Proportion::default());
        let (mut genuine, mut impostor) = (Vec::new(), Vec::new());
        for sample in population.test_samples[user] {
            let verdicts = Verifier::verify_each(&population.verifiers, sample, far)?;
            for (claimed_user, verdict) in verdicts.iter().enumerate() {
                let score = verdict.score.unwrap_or(f32::MIN);
                if claimed_user == user {
                    genuine.push(score);
                    rejects.record_trial(!verdict.accepted);
                } else {
                    impostor.push(score);
                    accepts.record_trial(verdict.accepted);
                }
            }
        }
        Ok((accepts, rejects, genuine, impostor))
    })?;
    let mut genuine = Vec::from_iter(errors.iter().flat_map(|errors| &errors.2).copied());
    let mut impostor = Vec::from_iter(errors.iter().flat_map(|errors| &errors.3).copied());
    Ok(VerificationMetrics {
        eer: Some(compute_equal_error_rate(&mut genuine, &mut impostor)),
        false_accepts: errors.iter().map(|errors| errors.0).sum(),
        false_rejects: errors.iter().map(|errors| errors.1).sum(),
    })
}

pub(super) fn measure_identification(
    population: &Population,
    far: Far,
) -> Result<IdentificationMetrics> {
    let profiles = population.verifiers.len() / 2;
    let results = map_users("identifying", population.verifiers.len(), |user| {
        let (mut correct, mut incorrect) = (Proportion::default(), Proportion::default());
        for sample in population.test_samples[user] {
            let identity =
                fed_access::identify(&population.verifiers[..profiles], sample, far)?.who;
            correct.record_trial(identity == Some(user));
            incorrect.record_trial(identity.is_some_and(|index| index != user));
        }
        Ok((correct, incorrect))
    })?;
    let (enrolled, unenrolled) = results.split_at(profiles);
    Ok(IdentificationMetrics {
        profiles,
        true_identifications: enrolled.iter().map(|results| results.0).sum(),
        misidentifications: enrolled.iter().map(|results| results.1).sum(),
        false_positive_identifications: unenrolled.iter().map(|results| results.1).sum(),
    })
}

impl fmt::Display for VerificationMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "verify    false accepts {}, false rejects {}",
            self.false_accepts, self.false_rejects
        )?;
        self.eer.map_or(Ok(()), |eer| {
            write!(f, ", equal error rate {:.2}%", 100.0 * eer)
        })
    }
}

impl fmt::Display for IdentificationMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "identify  among {} profiles: identified {}, misidentified {}; unenrolled users identified {}",
            self.profiles,
            self.true_identifications,
            self.misidentifications,
            self.false_positive_identifications
        )
    }
}
