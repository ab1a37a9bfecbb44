//! Enrols the users of a corpus.

use anyhow::{Result, ensure};
use fed_access::{Error, Models, Profile, Verifier};
use fed_cli::Progress;
use fed_keystrokes::{Corpus, Sample};
use rayon::prelude::*;

/// The users with enough typing to enrol, as parallel arrays.
pub(super) struct Population<'a> {
    pub corpus_indices: Vec<usize>,
    pub verifiers: Vec<Verifier>,
    pub enrolment_samples: Vec<&'a [Sample]>,
    pub test_samples: Vec<&'a [Sample]>,
}

impl<'a> Population<'a> {
    /// `split_samples` maps a user's index to their enrolment samples and test samples.
    pub fn enrol_users(
        corpus: &Corpus,
        models: &Models,
        split_samples: impl Fn(usize) -> (&'a [Sample], &'a [Sample]) + Sync,
    ) -> Result<Self> {
        let user_count = corpus.users.len();
        let users = map_users("enrolling", user_count, |index| {
            let (enrolment, test) = split_samples(index);
            let verifier = match Profile::enrol(enrolment, models) {
                Err(Error::TooLittleTyping { .. } | Error::TooFewEntries { .. }) => {
                    return Ok(None);
                }
                result => Verifier::new(result?.0, models)?,
            };
            Ok(Some((index, verifier, enrolment, test)))
        })?;
        let (corpus_indices, verifiers, enrolment_samples, test_samples): (Vec<_>, _, _, _) =
            users.into_iter().flatten().collect();
        let enrolled_count = corpus_indices.len();
        ensure!(
            enrolled_count >= 2,
            "{enrolled_count} of {user_count} users have the {} keys needed to enrol; need at \
             least 2 users",
            Profile::FEWEST_KEYS
        );
        let skipped_count = user_count - enrolled_count;
        if skipped_count > 0 {
            tracing::warn!(skipped_count, "skipped users with too few keys to enrol");
        }
        Ok(Self {
            corpus_indices,
            verifiers,
            enrolment_samples,
            test_samples,
        })
    }
}

/// Calls `process_user` on each index in parallel, and reports the progress of `task`.
pub(super) fn map_users<T: Send>(
    task: &'static str,
    user_count: usize,
    process_user: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let progress = Progress::start(task).with_total(user_count);
    let results = (0..user_count).into_par_iter().map(&process_user);
    results.inspect(|_| progress.increment_position()).collect()
}
