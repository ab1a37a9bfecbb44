//! The public parameters of one secure aggregation.

use std::collections::HashMap;
use std::sync::Arc;

use crate::graph::{Graph, MAX_COHORT_SIZE, MIN_COHORT_SIZE};
use crate::{Error, Result, Step};

/// One step's cohort, ordered on a ring. Messages identify a client by its index.
#[derive(Clone, Debug)]
pub struct SecAggSession {
    pub(crate) step: Step,
    pub(crate) model: [u8; 32],
    /// Input to every key derivation, so that clients with different parameters share no key.
    pub(crate) digest: [u8; 32],
    pub(crate) graph: Graph,
    pub(crate) clients: Arc<[String]>,
    client_indices: Arc<HashMap<String, usize>>,
}

impl SecAggSession {
    /// `model` is the digest of the global weights. The order of `cohort` is ignored.
    pub fn new(run: &str, step: Step, model: [u8; 32], mut cohort: Vec<String>) -> Result<Self> {
        let size = cohort.len();
        if !(MIN_COHORT_SIZE..=MAX_COHORT_SIZE).contains(&size) {
            return Err(Error::Invalid(format!(
                "secure aggregation needs {MIN_COHORT_SIZE} to {MAX_COHORT_SIZE} clients, and the cohort has {size}"
            )));
        }
        let context_digest = hash_strings(&model, [run, &step.to_string()]);
        // The order is pseudo-random, so that correlated dropouts are not neighbors, and stable, so
        // that a retry with most of the cohort keeps most of each neighborhood.
        cohort.sort_by_cached_key(|name| hash_strings(&context_digest, [name.as_str()]));
        let client_indices: HashMap<_, _> = cohort.iter().cloned().zip(0..).collect();
        if client_indices.len() < size {
            return Err(Error::Invalid(
                "the cohort has a duplicate client name".into(),
            ));
        }
        Ok(Self {
            step,
            model,
            digest: hash_strings(&context_digest, cohort.iter().map(String::as_str)),
            graph: Graph::new(size),
            clients: cohort.into(),
            client_indices: Arc::new(client_indices),
        })
    }

    pub(crate) fn find_client_index(&self, name: &str) -> Option<usize> {
        self.client_indices.get(name).copied()
    }

    /// The sorted names of the clients whose index is set in `is_selected`.
    pub(crate) fn select_names(&self, is_selected: &[bool]) -> Vec<String> {
        let clients = self.clients.iter().zip(is_selected);
        let mut names: Vec<_> = clients
            .filter(|&(_, &is_selected)| is_selected)
            .map(|(name, _)| name.clone())
            .collect();
        names.sort();
        names
    }
}

pub(crate) fn hash_strings<'a>(
    key: &[u8; 32],
    texts: impl IntoIterator<Item = &'a str>,
) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new_keyed(key);
    for text in texts {
        hasher.update(&(text.len() as u64).to_le_bytes());
        hasher.update(text.as_bytes());
    }
    hasher.finalize().into()
}
