//! The fleet's model versions, as of one revision.

use std::collections::HashMap;

use anyhow::{Context, Result};
use fed_application::ErrorRates;
use fed_proto::wire;
use serde::Deserialize;

use super::store::{FleetRecord, ModelVersion, Store};

pub struct Catalog {
    pub revision: i64,
    /// Oldest first.
    pub versions: Vec<ModelVersion>,
    current_index: usize,
    index_by_digest: HashMap<String, usize>,
}

impl Catalog {
    pub async fn load(store: &Store, fleet: &FleetRecord) -> Result<Self> {
        let versions = store.list_versions().await?;
        let current_index = (versions.iter())
            .position(|model| model.version == fleet.current_version)
            .context("the database lacks the fleet's current version; restore it from a backup")?;
        // If two versions are the same model, the current one stands for both.
        let indices = (0..versions.len()).chain([current_index]);
        Ok(Self {
            revision: fleet.revision,
            index_by_digest: indices
                .map(|index| (versions[index].digest.clone(), index))
                .collect(),
            versions,
            current_index,
        })
    }

    pub fn get_current(&self) -> &ModelVersion {
        &self.versions[self.current_index]
    }

    pub fn find_by_digest(&self, digest: &str) -> Option<&ModelVersion> {
        Some(&self.versions[*self.index_by_digest.get(digest)?])
    }

    /// The current version, for a client that uses the model with `client_digest`.
    pub fn announce_current(&self, client_digest: &str) -> wire::PublishedModel {
        let current = self.get_current();
        wire::PublishedModel {
            version: current.version as u64,
            digest: current.digest.clone(),
            parts: Some(current.parts.into()),
            is_rollback: (self.find_by_digest(client_digest))
                .is_some_and(|model| model.is_withdrawn),
        }
    }
}

/// `None` if `model` was not validated.
pub fn get_error_rates(model: &ModelVersion) -> Option<ErrorRates> {
    ErrorRates::deserialize(model.validation.as_ref()?.get_published_metrics()).ok()
}
