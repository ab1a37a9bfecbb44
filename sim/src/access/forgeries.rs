//! How many forgeries of each kind `verify` accepts.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use fed_access::{Far, Models};
use fed_keystrokes::{Corpus, Forgery, Sample};
use fed_model::Model;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::population::{Population, map_users};
use super::proportion::Proportion;
use super::synthesis::{Averages, Histograms};

/// By kind.
#[derive(Serialize)]
pub struct ForgeryAcceptRates(BTreeMap<String, Proportion>);

/// Enrols each user on their first four fifths, and tries forgeries of the rest at the default
/// threshold: the corpus's own, or synthetic ones if it has none.
pub fn measure_forgeries(
    model: &Model,
    corpus: &Corpus,
    corpus_forgeries: &[Forgery],
) -> Result<ForgeryAcceptRates> {
    let models = Models::only(model.clone())?;
    let population =
        Population::enrol_users(corpus, &models, |user| corpus.users[user].split_by_time())?;
    let averages = Averages::from_samples(population.enrolment_samples.iter().copied().flatten());
    let mut forgeries_by_user = vec![Vec::new(); corpus.users.len()];
    corpus_forgeries
        .iter()
        .for_each(|f| forgeries_by_user[f.user_index].push(f));

    let counts = map_users("forging", population.verifiers.len(), |victim| {
        let (enrolled, test_samples) = (
            population.enrolment_samples[victim],
            population.test_samples[victim],
        );
        let mut counts = BTreeMap::<&str, Proportion>::new();
        let mut attempt = |kind, sample: &Sample| {
            let verdict = population.verifiers[victim].verify(sample, Far::default())?;
            counts
                .entry(kind)
                .or_default()
                .record_trial(verdict.accepted);
            anyhow::Ok(())
        };
        for forgery in &forgeries_by_user[population.corpus_indices[victim]] {
            if forgery
                .source_sample_index
                .is_none_or(|imitated| imitated >= enrolled.len())
            {
                attempt(&forgery.kind, &forgery.sample)?;
            }
        }
        if corpus_forgeries.is_empty() {
            let histograms = Histograms::from_samples(enrolled);
            let mut rng = ChaCha8Rng::seed_from_u64(victim as u64);
            for text in test_samples {
                attempt("constant timing", &histograms.forge_constant(text))?;
                attempt("population's averages", &averages.forge_means(text))?;
                attempt(
                    "victim's histograms",
                    &histograms.forge_random(text, &mut rng),
                )?;
            }
        }
        for sample in enrolled.iter().take(test_samples.len()) {
            attempt("replay of the enrolment", sample)?;
        }
        Ok(counts)
    })?;
    let mut totals = BTreeMap::<String, Proportion>::new();
    for (kind, proportion) in counts.into_iter().flatten() {
        let total = totals.entry(kind.into()).or_default();
        *total = total.merge(proportion);
    }
    Ok(ForgeryAcceptRates(totals))
}

impl fmt::Display for ForgeryAcceptRates {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = self.0.keys().map(String::len).max().unwrap_or(0);
        write!(f, "forgeries accepted at the default threshold:")?;
        let mut kinds = self.0.iter();
        kinds.try_for_each(|(kind, proportion)| write!(f, "\n  {kind:width$}  {proportion}"))
    }
}
