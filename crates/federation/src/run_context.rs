//! What every party to a run knows, and the seeds that follow from it.

use fed_secagg::Step;
use serde_json::{Value, json};

use crate::names::ClientId;
use crate::settings::{AppConfig, FederationSettings};

#[derive(Clone, Debug, PartialEq)]
pub struct RunContext {
    /// Random, and unchanged by a restart.
    pub run_id: String,
    pub seed: u64,
    pub settings: FederationSettings,
    pub app_config: AppConfig,
}

/// Separates the random streams that derive from the run's seed.
#[derive(Clone, Copy)]
pub enum SeedDomain {
    /// A client's rank in the sampling for this attempt at a round.
    Sampling {
        attempt: u32,
        /// Known only to the coordinator, so that the seed does not disclose the cohorts.
        secret: u64,
    },
    Training,
    Rounding,
}

impl RunContext {
    /// The text that binds every key of secure aggregation to this run and its configuration.
    pub fn format_key_context(&self) -> String {
        let key_material = self.app_config.key_material.iter().cloned();
        let fields = [json!(self.run_id), json!(self.seed)];
        Value::from_iter(fields.into_iter().chain(key_material)).to_string()
    }

    /// Depends on the run's seed and the arguments, and never on the order of arrival.
    pub fn derive_seed(&self, domain: SeedDomain, step: Step, client: &ClientId) -> u64 {
        let (domain, secret) = match domain {
            SeedDomain::Sampling { attempt, secret } => ([0, attempt], secret),
            SeedDomain::Training => ([1, 0], 0),
            SeedDomain::Rounding => ([2, 0], 0),
        };
        let step = match step {
            Step::Round(round) => [0, round],
            Step::STATISTICS => [1, 0],
            Step::VALIDATION => [2, 0],
        };
        let mut hasher = blake3::Hasher::new();
        hasher.update(&(self.seed ^ secret).to_le_bytes());
        for word in domain.into_iter().chain(step) {
            hasher.update(&word.to_le_bytes());
        }
        finalize_to_u64(hasher.update(client.as_str().as_bytes()))
    }
}

/// A one-way hash of clients' data fingerprints, in the order given.
pub fn hash_fingerprints(fingerprints: impl IntoIterator<Item = u64>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for fingerprint in fingerprints {
        hasher.update(&fingerprint.to_le_bytes());
    }
    finalize_to_u64(&hasher)
}

fn finalize_to_u64(hasher: &blake3::Hasher) -> u64 {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}
