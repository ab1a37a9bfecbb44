//! The models that profiles name. Each is in the database, so that every replica can load it.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use fed_access::Models;
use fed_model::Model;
use tokio::task::spawn_blocking;

use super::store::Store;

const MAX_CACHED_MODEL_COUNT: usize = 6;
/// The setting with the digest of the federation's current model.
const FEDERATED_MODEL: &str = "federated-model";

pub struct LoadedModel {
    pub digest: String,
    pub model: Model,
    /// Holds only `model`.
    pub models: Models,
}

impl LoadedModel {
    fn new(model: Model) -> Result<Arc<Self>> {
        ensure!(
            !model.is_classifier(),
            "the model is a classifier of fixed users; use one trained with the default config"
        );
        Ok(Arc::new(Self {
            digest: model.compute_digest()?,
            models: Models::only(model.clone())?,
            model,
        }))
    }
}

pub struct ModelRegistry {
    store: Store,
    /// Whether the federation's model, once there is one, replaces the initial one.
    follows_federation: bool,
    /// The model of new profiles.
    current: Mutex<Arc<LoadedModel>>,
    /// Least recently used first. The lock is held during a load, so that each model loads once.
    cache: tokio::sync::Mutex<Vec<Arc<LoadedModel>>>,
}

impl ModelRegistry {
    pub async fn open(
        store: Store,
        initial_model: Model,
        follows_federation: bool,
    ) -> Result<Self> {
        let initial_model = LoadedModel::new(initial_model)?;
        let registry = Self {
            store,
            follows_federation,
            current: Mutex::new(initial_model.clone()),
            cache: Default::default(),
        };
        registry.store_model(initial_model).await?;
        registry.poll_federated_model().await?;
        Ok(registry)
    }

    pub fn get_current(&self) -> Arc<LoadedModel> {
        self.lock_current().clone()
    }

    /// The model with this digest, or the current one if `digest` is empty.
    pub async fn load_model(&self, digest: &str) -> Result<Arc<LoadedModel>> {
        let current = self.get_current();
        if digest.is_empty() || digest == current.digest {
            return Ok(current);
        }
        let mut cache = self.cache.lock().await;
        let loaded = match cache.iter().position(|loaded| loaded.digest == digest) {
            Some(index) => cache.remove(index),
            None => {
                let files = self.store.read_model(digest).await?;
                let loaded = spawn_blocking(|| unpack_model(files)).await?;
                loaded.with_context(|| format!("cannot load model {digest} from the database"))?
            }
        };
        ensure!(loaded.digest == digest, "model {digest} is corrupt");
        if cache.len() == MAX_CACHED_MODEL_COUNT {
            cache.remove(0);
        }
        cache.push(loaded.clone());
        Ok(loaded)
    }

    /// Makes `model` the model of new profiles on every replica.
    pub async fn publish_model(&self, model: Model) -> Result<()> {
        let loaded = spawn_blocking(|| LoadedModel::new(model)).await??;
        self.store_model(loaded.clone()).await?;
        let digest = loaded.digest.as_bytes();
        self.store.write_setting(FEDERATED_MODEL, digest).await?;
        *self.lock_current() = loaded;
        Ok(())
    }

    /// Adopts the model that another replica has published.
    pub async fn poll_federated_model(&self) -> Result<()> {
        if self.follows_federation
            && let Some(digest) = self.store.read_setting(FEDERATED_MODEL).await?
        {
            let loaded = self.load_model(&String::from_utf8(digest)?).await?;
            *self.lock_current() = loaded;
        }
        Ok(())
    }

    async fn store_model(&self, loaded: Arc<LoadedModel>) -> Result<()> {
        if self.store.has_model(&loaded.digest).await? {
            return Ok(());
        }
        let model = loaded.model.clone();
        let files = spawn_blocking(move || pack_model(&model)).await??;
        self.store.write_model(&loaded.digest, files).await
    }

    fn lock_current(&self) -> MutexGuard<'_, Arc<LoadedModel>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn pack_model(model: &Model) -> Result<Vec<(String, Vec<u8>)>> {
    let directory = tempfile::tempdir()?;
    model.save(directory.path())?;
    let files = fs::read_dir(&directory)?.map(|entry| {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        Ok((file_name, fs::read(entry.path())?))
    });
    files.collect()
}

fn unpack_model(files: Vec<(String, Vec<u8>)>) -> Result<Arc<LoadedModel>> {
    let directory = tempfile::tempdir()?;
    for (file_name, content) in files {
        // The last component only, so that a row cannot name a path outside `directory`.
        let file_name = Path::new(&file_name).file_name();
        let path = (directory.path()).join(file_name.context("a file name is invalid")?);
        fs::write(path, content)?;
    }
    LoadedModel::new(Model::load(directory.path())?)
}
