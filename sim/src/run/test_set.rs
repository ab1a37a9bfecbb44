//! Divides a corpus into the clients' users and held-out users, and each into enrolment and probes.

use anyhow::{Result, ensure};
use fed_config::SimulationSection;
use fed_keystrokes::Corpus;
use fed_model::{Model, evaluate_model};
use fed_server::HoldoutEvaluation;
use fed_training::Margins;
use rand::seq::SliceRandom;

use super::random::{Stream, create_rng};

/// Both corpora have the same users, in the same order.
pub struct TestSet {
    pub enrolled: Corpus,
    pub probes: Corpus,
}

impl TestSet {
    /// Enrols on all of `corpus` if there are `probes`, else on each user's first 80% of samples.
    pub fn new(corpus: &Corpus, probes: Option<&Corpus>) -> Self {
        let (enrolled, probes) = match probes {
            Some(probes) => (corpus.clone(), probes.clone()),
            None => corpus.split_by_time(),
        };
        // A user with one sample is in no shard either.
        let is_kept = Vec::from_iter(corpus.users.iter().map(|user| user.samples.len() > 1));
        Self {
            enrolled: select_users(&enrolled, &is_kept),
            probes: select_users(&probes, &is_kept),
        }
    }

    /// The recognition metrics, and the errors of `verify` at its default threshold.
    pub fn evaluate_with_decisions(&self, model: &Model) -> Result<HoldoutEvaluation> {
        let margins = Margins::from_all_pairs(model, &self.enrolled, &self.probes)?;
        let compute_accept_rate = |margins: &[f32]| {
            margins.iter().filter(|&&margin| margin >= 0.0).count() as f64 / margins.len() as f64
        };
        Ok(HoldoutEvaluation {
            recognition: evaluate_model(model, &self.enrolled, &self.probes)?,
            false_accepts: compute_accept_rate(&margins.impostor),
            false_rejects: 1.0 - compute_accept_rate(&margins.genuine),
        })
    }
}

/// The data of a simulated run.
pub struct SimulationData<'a> {
    pub corpus: &'a Corpus,
    /// The name of `corpus` in the report.
    pub name: String,
    /// Has the users of `corpus`, in its order.
    pub probes: Option<&'a Corpus>,
    /// The fraction of the users that never takes part.
    pub holdout_fraction: Option<f64>,
}

impl SimulationData<'_> {
    /// Returns the corpus of the clients' users, their test set, and that of the held-out users.
    pub(super) fn split_users(
        &self,
        seed: u64,
        limits: &SimulationSection,
    ) -> Result<(Corpus, TestSet, Option<TestSet>)> {
        let user_count = self.corpus.users.len();
        let holdout_count = (user_count as f64 * self.holdout_fraction.unwrap_or(0.0)).round();
        let mut is_held_out =
            Vec::from_iter((0..user_count).map(|index| index < holdout_count as usize));
        is_held_out.shuffle(&mut create_rng(seed, Stream::Holdout));
        // Both limits take the first users of one order, so a smaller federation is part of a larger one.
        let mut member_indices =
            Vec::from_iter((0..user_count).filter(|&index| !is_held_out[index]));
        member_indices.shuffle(&mut create_rng(seed, Stream::UserLimit));
        let [is_member, is_scored] = [limits.max_users, limits.max_scored_users].map(|limit| {
            if limit > 0 {
                member_indices.truncate(limit);
            }
            let mut flags = vec![false; user_count];
            member_indices.iter().for_each(|&index| flags[index] = true);
            flags
        });
        let [members, holdout] = [is_scored, is_held_out].map(|flags| {
            let select = |corpus| select_users(corpus, &flags);
            TestSet::new(&select(self.corpus), self.probes.map(select).as_ref())
        });
        let corpus = select_users(self.corpus, &is_member);
        let Some(fraction) = self.holdout_fraction else {
            return Ok((corpus, members, None));
        };
        for (group, test_set) in [("holds out", &holdout), ("leaves the clients", &members)] {
            let (count, probe_count) = (
                test_set.enrolled.users.len(),
                test_set.probes.count_samples(),
            );
            ensure!(
                count >= 2 && probe_count > 0,
                "--holdout {fraction} {group} {count} of {user_count} users, with {probe_count} test samples; scoring needs at least 2 users and 1 test sample"
            );
        }
        Ok((corpus, members, Some(holdout)))
    }
}

/// The users whose entry of `flags` is set.
fn select_users(corpus: &Corpus, flags: &[bool]) -> Corpus {
    let users = corpus.users.iter().zip(flags).filter(|(_, flag)| **flag);
    Corpus {
        users: users.map(|(user, _)| user.clone()).collect(),
    }
}
