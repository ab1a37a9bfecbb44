//! The CMU benchmark's protocol for a fixed phrase: enrol on a user's first half, and test on
//! their second half and on everyone else's first entries. The results of a login follow.

use std::fmt;

use anyhow::Result;
use fed_access::{Far, Models};
use fed_biometrics::compute_equal_error_rate;
use fed_keystrokes::{Corpus, Sample};
use serde::Serialize;

use super::free_text::VerificationMetrics;
use super::login::{IMPOSTOR_ENTRY_COUNT, LoginMetrics, measure_logins};
use super::population::{Population, map_users};
use super::proportion::Proportion;

#[derive(Serialize)]
pub struct FixedTextMetrics {
    users: usize,
    eer_per_user: f64,
    verify: VerificationMetrics,
    /// Outside the protocol: the impostors' last entries, when they have learnt the phrase.
    practised_false_accepts: Proportion,
    login: Vec<LoginMetrics>,
}

pub(super) fn measure_fixed_text(
    corpus: &Corpus,
    far: Far,
    has_persistent_impostors: bool,
) -> Result<FixedTextMetrics> {
    let population = Population::enrol_users(corpus, &Models::default(), |user| {
        let samples = &corpus.users[user].samples;
        samples.split_at(samples.len() / 2)
    })?;
    let users = population.verifiers.len();
    let results = map_users("verifying", users, |user| {
        let score_entries = |entries: Vec<&Sample>, is_impostor: bool| {
            let (mut scores, mut errors) = (Vec::new(), Proportion::default());
            for entry in entries {
                let verdict = population.verifiers[user].verify(entry, far)?;
                scores.push(verdict.score.unwrap_or(f32::MIN));
                errors.record_trial(verdict.accepted == is_impostor);
            }
            anyhow::Ok((scores, errors))
        };
        let others = (0..users).filter(|&other| other != user);
        let last = |other: usize| {
            population.test_samples[other]
                .iter()
                .rev()
                .take(IMPOSTOR_ENTRY_COUNT)
        };
        let (_, practised) = score_entries(others.clone().flat_map(last).collect(), true)?;
        let impostors = others.flat_map(|o| {
            population.enrolment_samples[o]
                .iter()
                .take(IMPOSTOR_ENTRY_COUNT)
        });
        let (mut impostor, accepts) = score_entries(impostors.collect(), true)?;
        let (mut genuine, rejects) =
            score_entries(population.test_samples[user].iter().collect(), false)?;
        let eer = compute_equal_error_rate(&mut genuine, &mut impostor);
        Ok((eer, accepts, rejects, practised))
    })?;
    Ok(FixedTextMetrics {
        users,
        eer_per_user: results.iter().map(|result| result.0).sum::<f64>() / users as f64,
        verify: VerificationMetrics {
            eer: None,
            false_accepts: results.iter().map(|result| result.1).sum(),
            false_rejects: results.iter().map(|result| result.2).sum(),
        },
        practised_false_accepts: results.iter().map(|result| result.3).sum(),
        login: measure_logins(corpus, far, has_persistent_impostors)?,
    })
}

impl fmt::Display for FixedTextMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "phrase    EER {:.4}, the mean of {} users\n{}; practised impostors accepted {}",
            self.eer_per_user, self.users, self.verify, self.practised_false_accepts
        )?;
        self.login.iter().try_for_each(|half| write!(f, "\n{half}"))
    }
}
