//! The output directory of a fleet.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fed_config::RunConfig;
use fed_database::DatabaseUrl;
use fed_federation::Digest;
use fed_federation::server::{GlobalModel, ServerApp, Tensors};
use fed_shell::{escape_controls, format_command_with};
use fed_storage::{AtomicWriter, Envelope, ModelDirectory, ensure_no_results};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::store::{FleetRecord, ModelVersion, Store};
use crate::keystroke::KeystrokeServerApp;
use crate::run_directory::BlobStore;

const MANIFEST_NAME: &str = "fleet.json";
const DEFAULT_DATABASE_NAME: &str = "fleet.sqlite";
const ENVELOPE: Envelope = Envelope::new(1);
const MAX_MANIFEST_BYTES: u64 = 64 << 10;

/// Has mode 0600, because the URL may contain a password.
#[derive(Serialize, Deserialize)]
struct Manifest {
    fleet_id: String,
    /// `None` for the default file, so that the directory can be moved.
    database: Option<String>,
}

#[derive(Clone)]
pub struct FleetDirectory {
    pub path: PathBuf,
    pub parts: BlobStore,
}

impl FleetDirectory {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            parts: BlobStore {
                directory: path.join("parts"),
            },
        }
    }

    pub fn get_run_path(&self, number: i64) -> PathBuf {
        self.path.join(format!("runs/{number:06}"))
    }

    fn read_manifest(&self) -> Result<Option<Manifest>> {
        let path = self.path.join(MANIFEST_NAME);
        let read =
            || anyhow::Ok(ENVELOPE.decode(&fed_storage::read_bounded(&path, MAX_MANIFEST_BYTES)?)?);
        let manifest = path.exists().then(read).transpose();
        manifest.with_context(|| format!("cannot read {}", escape_controls(path.display())))
    }

    fn get_default_url(&self) -> DatabaseUrl {
        DatabaseUrl::from_file(self.path.join(DEFAULT_DATABASE_NAME))
    }

    /// Opens `url`, or else the database that this directory was last used with. With `may_create`,
    /// a directory without a fleet may get a new database.
    pub async fn open_store(&self, url: Option<DatabaseUrl>, may_create: bool) -> Result<Store> {
        let (manifest, path) = (self.read_manifest()?, escape_controls(self.path.display()));
        if manifest.is_none() && may_create {
            ensure_no_results(&self.path, &["metrics.json", "model", "parts", "runs"])?;
        }
        let stored_url = manifest
            .as_ref()
            .and_then(|manifest| manifest.database.as_deref());
        let url = match (url, stored_url) {
            (Some(url), _) => url,
            (None, Some(stored_url)) => stored_url.parse()?,
            (None, None) => self.get_default_url(),
        };
        if url.get_file().is_some_and(|file| !file.exists()) {
            ensure!(
                manifest.is_none(),
                "the fleet in {path} has no database at {url}; restore it from a backup, or specify its location: {}",
                format_command_with(&[("--database", "URL")])
            );
            ensure!(
                may_create,
                "{path} contains no fleet; specify the --out of `fed-server serve`"
            );
        }
        let store = Store::open(&url).await?;
        if let Some(manifest) = manifest {
            // Continuing with another database would reset the privacy budget.
            ensure!(
                (store.find_fleet().await?)
                    .is_some_and(|fleet| fleet.fleet_id == manifest.fleet_id),
                "the database {url} does not contain the fleet of {path}; specify that fleet's \
                 --database, or a new --out"
            );
        }
        Ok(store)
    }

    /// Records where `fleet` is stored, for later commands.
    pub fn write_manifest(&self, fleet: &FleetRecord, url: &DatabaseUrl) -> Result<()> {
        let manifest = Manifest {
            fleet_id: fleet.fleet_id.clone(),
            database: (*url != self.get_default_url()).then(|| url.expose_secret()),
        };
        let (path, bytes) = (
            self.path.join(MANIFEST_NAME),
            ENVELOPE.encode_pretty(&manifest)?,
        );
        fs::create_dir_all(&self.path)
            .and_then(|()| {
                AtomicWriter::new()
                    .with_private_mode(true)
                    .write(&path, &bytes)
            })
            .with_context(|| format!("cannot write {}", escape_controls(path.display())))
    }

    pub fn has_manifest(&self) -> bool {
        self.path.join(MANIFEST_NAME).exists()
    }

    /// Makes `parts/` and `model/` those of `model`.
    pub async fn export_model(
        &self,
        store: &Store,
        model: &ModelVersion,
        config: RunConfig,
    ) -> Result<()> {
        let (frozen, tensors) = read_model(store, model).await?;
        let (directory, digests, digest) = (self.clone(), model.parts, model.digest.clone());
        spawn_blocking(move || {
            let model = GlobalModel {
                digests,
                tensors: &tensors,
            };
            let _lock = directory.write_parts(&frozen, model)?;
            ModelDirectory::write_fleet_model(&directory.path, &digest, |path| {
                let app = KeystrokeServerApp::new(config, None);
                app.load_frozen(&frozen)?;
                app.save_model(model, path)
            })
            .map(drop)
        })
        .await?
    }

    /// Returns the lock that excludes other exports.
    fn write_parts(
        &self,
        frozen: &[u8],
        GlobalModel { digests, tensors }: GlobalModel<'_>,
    ) -> Result<File> {
        let directory = &self.parts.directory;
        let write = || {
            fs::create_dir_all(directory)?;
            let lock = File::create(directory.join("lock"))?;
            lock.lock()?;
            let contents = [
                frozen,
                bytemuck::cast_slice(&tensors.weights),
                bytemuck::cast_slice(&tensors.population),
            ];
            let digests = digests.list_digests();
            for (digest, bytes) in digests.iter().zip(contents) {
                let path = self.parts.get_path(*digest);
                if File::open(&path)
                    .and_then(|file| digest.read_values::<u8>(file))
                    .is_err()
                {
                    AtomicWriter::new().write(&path, bytes)?;
                }
            }
            let names = Vec::from_iter(digests.iter().map(Digest::to_hex));
            for entry in fs::read_dir(directory)?.flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if Digest::is_hex(&name) && !names.contains(&name) {
                    fs::remove_file(entry.path()).ok();
                }
            }
            std::io::Result::Ok(lock)
        };
        write().with_context(|| format!("cannot write to {}", escape_controls(directory.display())))
    }
}

/// The frozen part of `model`, and its weights and population statistics.
pub async fn read_model(store: &Store, model: &ModelVersion) -> Result<(Vec<u8>, Tensors)> {
    let mut tensors = Tensors {
        weights: store.read_part(model.parts.weights).await?,
        ..Tensors::default()
    };
    if let Some((digest, _)) = model.parts.population {
        tensors.population = store.read_part(digest).await?;
    }
    Ok((store.read_part(model.parts.frozen).await?, tensors))
}
