//! A fixed phrase at a login: enrol on a user's first ten entries, play the others in order, and
//! refresh the profile from the accepted ones.

use std::fmt;

use anyhow::Result;
use fed_access::{Error, Far, Models, Profile, Verifier};
use fed_keystrokes::{Corpus, Sample, User};
use serde::Serialize;

use super::free_text::VerificationMetrics;
use super::population::map_users;
use super::proportion::Proportion;

pub(super) const IMPOSTOR_ENTRY_COUNT: usize = 5;
/// Impostors are scored against the profile as it is after every this many genuine entries.
const IMPOSTOR_INTERVAL: usize = 26;
/// Bounds the trials in a large corpus: a user's impostors are the users who follow them.
const MAX_IMPOSTOR_COUNT: usize = 25;

/// The results of one half of the users. Impostors come from the same half.
#[derive(Serialize)]
pub(super) struct LoginMetrics {
    half: &'static str,
    users: usize,
    verify: VerificationMetrics,
    practised_false_accepts: Proportion,
    /// Each impostor types all their entries while the user is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    persistent_impostors: Option<[PersistenceMetrics; 2]>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct PersistenceMetrics {
    profile: &'static str,
    false_accepts_without_refresh: Proportion,
    false_accepts_with_refresh: Proportion,
}

#[derive(Default)]
struct UserErrors {
    false_rejects: Proportion,
    false_accepts: Proportion,
    practised_false_accepts: Proportion,
    /// Against the profile just enrolled and against the last one: without and with refresh.
    persistent_false_accepts: [[Proportion; 2]; 2],
}

pub(super) fn measure_logins(
    corpus: &Corpus,
    far: Far,
    has_persistent_impostors: bool,
) -> Result<Vec<LoginMetrics>> {
    let (first, second) = corpus.users.split_at(corpus.users.len() / 2);
    let halves = [("first", first), ("second", second)].map(|(half, users)| {
        let errors = map_users("logging in", users.len(), |index| {
            let others = users[index + 1..].iter().chain(&users[..index]);
            let impostors = Vec::from_iter(others.take(MAX_IMPOSTOR_COUNT));
            measure_user(&users[index], &impostors, far, has_persistent_impostors)
        })?;
        let errors = Vec::from_iter(errors.into_iter().flatten());
        let sum = |field: &dyn Fn(&UserErrors) -> Proportion| errors.iter().map(field).sum();
        let persistent = [(0, "new"), (1, "refreshed")].map(|(age, profile)| PersistenceMetrics {
            profile,
            false_accepts_without_refresh: sum(&|e| e.persistent_false_accepts[age][0]),
            false_accepts_with_refresh: sum(&|e| e.persistent_false_accepts[age][1]),
        });
        Ok(LoginMetrics {
            half,
            users: errors.len(),
            verify: VerificationMetrics {
                eer: None,
                false_accepts: sum(&|e| e.false_accepts),
                false_rejects: sum(&|e| e.false_rejects),
            },
            practised_false_accepts: sum(&|e| e.practised_false_accepts),
            persistent_impostors: has_persistent_impostors.then_some(persistent),
        })
    });
    halves.into_iter().collect()
}

/// `None` if the user has too few entries to enrol.
fn measure_user(
    user: &User,
    impostors: &[&User],
    far: Far,
    has_persistent_impostors: bool,
) -> Result<Option<UserErrors>> {
    let Some((enrolled, later_entries)) = enrol_earliest(&user.samples)? else {
        return Ok(None);
    };
    let (mut errors, mut verifier) = (UserErrors::default(), enrolled.clone());
    for entries in later_entries.chunks(IMPOSTOR_INTERVAL) {
        for impostor in impostors {
            let count = IMPOSTOR_ENTRY_COUNT.min(impostor.samples.len());
            let last = &impostor.samples[impostor.samples.len() - count..];
            count_accepts(
                &verifier,
                &impostor.samples[..count],
                far,
                &mut errors.false_accepts,
            )?;
            count_accepts(&verifier, last, far, &mut errors.practised_false_accepts)?;
        }
        verifier = play_entries(verifier, entries, far, |is_accepted| {
            errors.false_rejects.record_trial(!is_accepted);
        })?;
    }
    let targets = [enrolled, verifier]
        .into_iter()
        .filter(|_| has_persistent_impostors);
    for (target, [fixed, refreshed]) in targets.zip(&mut errors.persistent_false_accepts) {
        for User { samples, .. } in impostors {
            count_accepts(&target, samples, far, fixed)?;
            play_entries(target.clone(), samples, far, |is_accepted| {
                refreshed.record_trial(is_accepted);
            })?;
        }
    }
    Ok(Some(errors))
}

/// Enrols on the fewest first entries that suffice, and returns the later ones.
fn enrol_earliest(entries: &[Sample]) -> Result<Option<(Verifier, &[Sample])>> {
    for count in Profile::MIN_ENTRY_COUNT..=entries.len() {
        match Profile::enrol_phrase(&entries[..count]) {
            Err(Error::TooFewEntries { .. }) => {}
            result => {
                let verifier = Verifier::new(result?.0, &Models::default())?;
                return Ok(Some((verifier, &entries[count..])));
            }
        }
    }
    Ok(None)
}

/// Verifies each entry as a login does, and returns the verifier of the refreshed profile.
fn play_entries(
    mut verifier: Verifier,
    entries: &[Sample],
    far: Far,
    mut record_outcome: impl FnMut(bool),
) -> Result<Verifier> {
    let (models, mut profile) = (Models::default(), verifier.get_profile().clone());
    for entry in entries {
        let verdict = verifier.verify(entry, far)?;
        record_outcome(verdict.accepted);
        if profile.apply_verdict(entry, &verdict, None, &models)? {
            verifier = Verifier::new(profile.clone(), &models)?;
        }
    }
    Ok(Verifier::new(profile, &models)?)
}

fn count_accepts(
    verifier: &Verifier,
    entries: &[Sample],
    far: Far,
    accepts: &mut Proportion,
) -> Result<()> {
    for entry in entries {
        // Unlike `verify`, this does not search rejected entries for replays.
        let verdicts = Verifier::verify_each(std::slice::from_ref(verifier), entry, far)?;
        accepts.record_trial(verdicts[0].accepted);
    }
    Ok(())
}

impl fmt::Display for LoginMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "login     the {} half, {} users\n{}; practised impostors accepted {}",
            self.half, self.users, self.verify, self.practised_false_accepts
        )?;
        self.persistent_impostors
            .iter()
            .flatten()
            .try_for_each(|metrics| {
                write!(
                    f,
                    "\npersist   a {} profile accepts {} with refresh, and {} without",
                    metrics.profile,
                    metrics.false_accepts_with_refresh,
                    metrics.false_accepts_without_refresh
                )
            })
    }
}
