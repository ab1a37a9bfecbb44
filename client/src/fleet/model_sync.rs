//! Fetches the parts of the published model that have changed, and assembles them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fed_config::RunConfig;
use fed_federation::{Digest, ModelRef};
use fed_model::{FrozenPart, Model};
use fed_proto::wire;
use fed_storage::ModelDirectory;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::check_in::fetch_part;
use crate::address::Address;
use crate::part_cache::PartCache;

/// The published model of a check-in's reply, validated.
pub struct ModelAnnouncement {
    pub version: u64,
    pub digest: String,
    pub is_rollback: bool,
    parts: ModelRef,
    config_text: String,
}

impl ModelAnnouncement {
    pub fn parse(model: Option<wire::PublishedModel>, config_text: String) -> Result<Arc<Self>> {
        let model = model.filter(|model| Digest::is_hex(&model.digest));
        let model = model.context("the coordinator announced no valid model")?;
        Ok(Arc::new(Self {
            version: model.version,
            digest: model.digest,
            is_rollback: model.is_rollback,
            parts: fed_proto::parse_model(model.parts.unwrap_or_default())?,
            config_text,
        }))
    }

    pub fn parse_config(&self) -> Result<RunConfig> {
        Ok(RunConfig::parse(&self.config_text)?)
    }
}

/// Shared by the members of a process, so that one fetches for all.
pub struct ModelSync {
    pub state_directory: PathBuf,
    pub parts: PartCache,
    /// The model whose parts were last verified.
    stored_model: Mutex<Option<ModelRef>>,
}

impl ModelSync {
    pub fn new(state_directory: &Path) -> Self {
        Self {
            state_directory: state_directory.into(),
            parts: PartCache {
                directory: state_directory.join("parts"),
            },
            stored_model: Mutex::default(),
        }
    }

    pub async fn fetch_missing_parts(
        &self,
        address: &Address,
        model: &Arc<ModelAnnouncement>,
    ) -> Result<()> {
        let mut stored_model = self.stored_model.lock().await;
        if *stored_model == Some(model.parts) {
            return Ok(());
        }
        for digest in model.parts.list_digests() {
            let (parts, model) = (self.parts.clone(), model.clone());
            if spawn_blocking(move || find_local_part(&parts, &model, digest)).await?? {
                continue;
            }
            let (parts, bytes) = (self.parts.clone(), fetch_part(address, digest).await?);
            tracing::debug!(
                event = "part_fetched",
                bytes = digest.length,
                "fetched a part of the model"
            );
            spawn_blocking(move || parts.write_part(digest, &bytes)).await??;
        }
        let (parts, digests) = (self.parts.clone(), model.parts.list_digests());
        spawn_blocking(move || parts.retain_parts(&digests)).await?;
        *stored_model = Some(model.parts);
        Ok(())
    }

    /// Returns the directory of the assembled model.
    pub async fn assemble_model(
        &self,
        address: &Address,
        model: &Arc<ModelAnnouncement>,
    ) -> Result<PathBuf> {
        self.fetch_missing_parts(address, model).await?;
        let mut stored_model = self.stored_model.lock().await;
        let (directory, parts, model) = (
            self.state_directory.clone(),
            self.parts.clone(),
            model.clone(),
        );
        let result = spawn_blocking(move || write_model(&directory, &parts, &model)).await?;
        if result.is_err() {
            *stored_model = None;
        }
        result
    }
}

/// Whether the part is in the cache, or could be added from the built-in model.
fn find_local_part(parts: &PartCache, model: &ModelAnnouncement, digest: Digest) -> Result<bool> {
    if parts.read_part::<u8>(digest).is_some() {
        return Ok(true);
    }
    let config = model.parse_config()?;
    if digest != model.parts.frozen || config.model != RunConfig::default().model {
        return Ok(false);
    }
    let frozen = Model::load_pretrained()?.serialize_frozen_part(&config)?;
    if Digest::from_bytes(&frozen) != digest {
        return Ok(false);
    }
    parts.write_part(digest, &frozen).map(|()| true)
}

fn write_model(
    state_directory: &Path,
    parts: &PartCache,
    model: &ModelAnnouncement,
) -> Result<PathBuf> {
    // Other processes may have the same directory.
    fs::create_dir_all(&parts.directory)?;
    let lock = File::create(parts.directory.join("lock"))?;
    lock.lock()?;
    let path = ModelDirectory::write_fleet_model(state_directory, &model.digest, |path| {
        Ok(build_model(parts, model)?.save(path)?)
    })?;
    Ok(path)
}

fn build_model(parts: &PartCache, announcement: &ModelAnnouncement) -> Result<Model> {
    const MISSING_PART: &str = "a part of the model is no longer in the cache";
    let digests = announcement.parts;
    let frozen = parts.read_part(digests.frozen).context(MISSING_PART)?;
    let frozen = FrozenPart::from_bytes(&frozen, &announcement.parse_config()?)?;
    let mut model = frozen.build_model(&parts.read_part(digests.weights).context(MISSING_PART)?)?;
    if let Some((digest, noise_std)) = digests.population {
        let statistics = parts.read_part(digest).context(MISSING_PART)?;
        model = model.with_statistics_sum(&statistics, noise_std)?;
    }
    ensure!(
        model.compute_digest()? == announcement.digest,
        "its parts do not give the announced digest; install the coordinator's release"
    );
    Ok(model)
}
