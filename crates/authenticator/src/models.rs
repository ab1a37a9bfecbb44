//! Loads models by digest, and stores a copy of each enrolment model.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use fed_model::Model;
use fed_shell::quote_word;
use fed_storage::ModelDirectory;

use crate::{Error, Profile, Result};

/// Marks a copy that no enrolment has asked for.
const TEMPORARY_MARKER: &str = "temporary";
/// So many of the latest temporary copies are kept, for a profile whose update was not saved.
const KEPT_COPY_COUNT: usize = 2;

/// A model store. Each model is loaded once, on first use.
///
/// The default has only the pretrained model, and writes nothing.
#[derive(Default)]
pub struct Models {
    model_directory: Option<PathBuf>,
    store_directory: Option<PathBuf>,
    has_temporary_copies: bool,
    cache: Mutex<ModelCache>,
}

#[derive(Default)]
struct ModelCache {
    /// The digest of the model for new profiles.
    enrolment_digest: Option<String>,
    by_digest: HashMap<String, Model>,
}

impl Models {
    /// New profiles use the model in `model_directory`, or else the pretrained one. It is copied
    /// into `store_directory`, so that they remain usable if it is removed or upgraded.
    pub fn new(model_directory: Option<PathBuf>, store_directory: PathBuf) -> Self {
        Self {
            model_directory,
            store_directory: Some(store_directory),
            ..Self::default()
        }
    }

    /// The copies that this value stores are subject to [`Models::remove_temporary_copies`], until
    /// a store without this setting uses them too.
    pub fn with_temporary_copies(mut self) -> Self {
        self.has_temporary_copies = true;
        self
    }

    /// Keeps the model of `profile` and the two latest, so that daily models do not fill the disk.
    pub fn remove_temporary_copies(&self, profile: &Profile) -> Result<()> {
        let entries = self.store_directory.iter().flat_map(fs::read_dir).flatten();
        let mut copies = Vec::from_iter(entries.flatten().filter_map(|entry| {
            let marker = fs::metadata(entry.path().join(TEMPORARY_MARKER)).ok()?;
            Some((marker.modified().ok()?, entry.path()))
        }));
        copies.sort();
        for (_, path) in copies.iter().rev().skip(KEPT_COPY_COUNT) {
            if profile.model().is_none_or(|digest| !path.ends_with(digest)) {
                fs::remove_dir_all(path).map_err(Error::from_write(path))?;
            }
        }
        Ok(())
    }

    /// New profiles use `model`, and nothing is written.
    pub fn only(model: Model) -> Result<Self> {
        let digest = model.compute_digest()?;
        let cache = ModelCache {
            enrolment_digest: Some(digest.clone()),
            by_digest: HashMap::from([(digest, model)]),
        };
        Ok(Self {
            cache: Mutex::new(cache),
            ..Self::default()
        })
    }

    /// Adds `model`, for the profiles that name its digest.
    pub fn with_model(mut self, model: Model) -> Result<Self> {
        let cache = self.cache.get_mut().unwrap_or_else(PoisonError::into_inner);
        cache.by_digest.insert(model.compute_digest()?, model);
        Ok(self)
    }

    /// Whether the caller named a model's directory.
    pub fn has_model_directory(&self) -> bool {
        self.model_directory.is_some()
    }

    /// Fails if a model directory was given and no free-text profile among `profiles` uses it.
    pub fn check_model_directory<'a>(
        &self,
        profiles: impl IntoIterator<Item = &'a Profile>,
    ) -> Result<()> {
        let digests: Vec<_> = profiles.into_iter().filter_map(Profile::model).collect();
        let (Some(directory), Some(&expected)) = (&self.model_directory, digests.first()) else {
            return Ok(());
        };
        let found = self.get_enrolment_digest()?;
        if digests.contains(&found.as_str()) {
            return Ok(());
        }
        Err(Error::UnusedModel {
            directory: directory.clone(),
            found,
            expected: expected.into(),
        })
    }

    /// Copies the model with this digest into the store, unless a valid copy is there.
    pub fn store_copy(&self, digest: &str) -> Result<()> {
        let Some(store_directory) = &self.store_directory else {
            return Ok(());
        };
        let directory = store_directory.join(digest);
        let marker = directory.join(TEMPORARY_MARKER);
        if !self.has_temporary_copies && marker.exists() {
            fs::remove_file(&marker).map_err(Error::from_write(&marker))?;
        }
        if load_checked(&directory, digest).is_some() {
            return Ok(());
        }
        if self.has_temporary_copies && !directory.exists() {
            let marked = fs::create_dir_all(&directory).and_then(|()| fs::write(&marker, ""));
            marked.map_err(Error::from_write(&marker))?;
        }
        let model = self.load_by_digest(digest)?;
        let copy = ModelDirectory {
            output_directory: &directory,
            run_id: digest,
        };
        // Another enrolment may have made a valid copy concurrently.
        if copy.get_path().exists() && load_checked(&directory, digest).is_none() {
            fs::remove_dir_all(copy.get_path()).map_err(Error::from_write(&directory))?;
        }
        copy.write(|staged| Ok(model.save(staged)?))
            .map_err(|error| io::Error::other(error.root_cause().to_string()))
            .map_err(Error::from_write(&directory))
    }

    /// The digest of the model for new profiles.
    pub(crate) fn get_enrolment_digest(&self) -> Result<String> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        self.load_enrolment_model(&mut cache)
    }

    pub(crate) fn load_by_digest(&self, digest: &str) -> Result<Model> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if self.model_directory.is_some() {
            self.load_enrolment_model(&mut cache)?;
        }
        if let Some(model) = cache.by_digest.get(digest) {
            return Ok(model.clone());
        }
        let directory = self
            .store_directory
            .as_ref()
            .map(|store_directory| store_directory.join(digest));
        let stored = directory
            .as_ref()
            .and_then(|path| load_checked(path, digest));
        if let Some(model) =
            stored.map_or_else(|| Model::load_released(digest), |model| Ok(Some(model)))?
        {
            cache.by_digest.insert(digest.into(), model.clone());
            return Ok(model);
        }
        let mut problem = match (self.load_enrolment_model(&mut cache), &self.model_directory) {
            (Ok(enrolment_digest), _) if enrolment_digest == digest => {
                return Ok(cache.by_digest[digest].clone());
            }
            (_, Some(model_directory)) => {
                format!("{} contains a different model", quote_word(model_directory))
            }
            (Ok(_), None) => "this release's pretrained model is a different one".into(),
            (Err(error), None) => format!("the pretrained model cannot be loaded ({error})"),
        };
        if let Some(directory) = directory {
            problem += &format!(", while {} is missing or damaged", quote_word(directory));
        }
        Err(Error::MissingModel {
            digest: digest.into(),
            problem,
        })
    }

    fn load_enrolment_model(&self, cache: &mut ModelCache) -> Result<String> {
        if let Some(digest) = &cache.enrolment_digest {
            return Ok(digest.clone());
        }
        let model = Model::load_or_pretrained(self.model_directory.as_deref())?;
        let digest = model.compute_digest()?;
        cache.by_digest.insert(digest.clone(), model);
        Ok(cache.enrolment_digest.insert(digest).clone())
    }
}

fn load_checked(directory: &Path, digest: &str) -> Option<Model> {
    let model = Model::load(directory).ok()?;
    (model.compute_digest().ok()? == digest).then_some(model)
}
