use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use fed_federation::server::{Checkpoint, Tensors};
use fed_federation::{Digest, RunContext};
use fed_storage::{AtomicWriter, ModelDirectory, ensure_no_results};
use serde::{Deserialize, Serialize};

use super::manifest::{MANIFEST_PATH, RunManifest};
use super::report::render_report;
use super::state_file::{build_unreadable_error, encode_state, format_restart_command, read_state};
use crate::metrics::Metrics;
use crate::options::CoordinatorOptions;

const CHECKPOINT_PATH: &str = "state/checkpoint.json";
const BLOBS_PATH: &str = "state/blobs";

/// A killed process keeps its lock until its memory is freed.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// The content of `state/checkpoint.json`.
#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub checkpoint: Checkpoint,
    pub metrics: Metrics,
    /// Of the label map that every client must declare.
    pub labels: Digest,
    /// The number of values in one client's statistics.
    #[serde(rename = "share_len")]
    pub statistics_len: usize,
}

/// The directory that blobs are served from and large uploads are spooled in.
#[derive(Clone)]
pub struct BlobStore {
    pub directory: PathBuf,
}

impl BlobStore {
    pub fn get_path(&self, digest: Digest) -> PathBuf {
        self.directory.join(digest.to_hex())
    }
}

pub struct RunDirectory {
    pub path: PathBuf,
    pub context: RunContext,
    pub blobs: BlobStore,
    dataset_name: Option<String>,
    _lock: File,
}

impl RunDirectory {
    /// Opens the run that the output directory contains, if it contains one.
    pub fn open_existing(options: &CoordinatorOptions) -> Result<Option<Self>> {
        let Some(path) = &options.output_directory else {
            return Ok(None);
        };
        if !path.join(MANIFEST_PATH).exists() {
            ensure_no_results(path, &["metrics.json", "report.html", "model"])?;
            ensure_no_foreign_state(path)?;
            return Ok(None);
        }
        let lock = acquire_lock(path)?;
        let manifest = RunManifest::read_from(path)?;
        if let Some(difference) = manifest.find_difference(options.get_manifest_settings())? {
            bail!(
                "{} contains a different run, and is unchanged: {difference}. Resume it with its own \
                 config and flags, or specify a new directory: {}",
                path.display(),
                format_restart_command()
            );
        }
        Ok(Some(Self::new(
            path.clone(),
            manifest.run_id,
            options,
            lock,
        )))
    }

    pub fn create(options: &CoordinatorOptions) -> Result<Self> {
        let manifest = RunManifest::new(options.get_manifest_settings());
        let path = options.output_directory.clone();
        let path = path.map_or_else(|| fed_storage::create_run_directory("run"), Ok)?;
        let (blobs, manifest_path) = (path.join(BLOBS_PATH), path.join(MANIFEST_PATH));
        fs::create_dir_all(&blobs).with_context(|| format!("cannot create {}", blobs.display()))?;
        let lock = acquire_lock(&path)?;
        ensure!(
            !manifest_path.exists(),
            "another process has just started a run in {}",
            path.display()
        );
        write_file(
            AtomicWriter::new(),
            &manifest_path,
            &encode_state(&manifest)?,
        )?;
        Ok(Self::new(path, manifest.run_id, options, lock))
    }

    fn new(path: PathBuf, run_id: String, options: &CoordinatorOptions, lock: File) -> Self {
        Self {
            context: RunContext {
                run_id,
                seed: options.seed,
                settings: options.settings.clone(),
                app_config: options.app_config.clone(),
            },
            blobs: BlobStore {
                directory: path.join(BLOBS_PATH),
            },
            path,
            dataset_name: options.dataset_name.clone(),
            _lock: lock,
        }
    }

    pub fn get_model_directory(&self) -> ModelDirectory<'_> {
        ModelDirectory {
            output_directory: &self.path,
            run_id: &self.context.run_id,
        }
    }

    /// `None` if the run stopped before it had a model.
    pub fn read_last_commit(&self) -> Result<Option<Commit>> {
        let path = self.path.join(CHECKPOINT_PATH);
        let has_commit = path.exists() || self.path.join("metrics.json").exists();
        has_commit.then(|| read_state(&path)).transpose()
    }

    pub fn read_tensors(&self, checkpoint: &Checkpoint) -> Result<Tensors> {
        let population = checkpoint.model.population.map(|(digest, _)| digest);
        let initial_population = checkpoint.initial_population.map(|(digest, _)| digest);
        Ok(Tensors {
            weights: self.read_blob(checkpoint.model.weights)?,
            initial_weights: self.read_optional_blob(checkpoint.initial_weights)?,
            optimizer_state: self.read_optional_blob(checkpoint.optimizer_state)?,
            population: self.read_optional_blob(population)?,
            initial_population: self.read_optional_blob(initial_population)?,
        })
    }

    fn read_optional_blob<T: Pod>(&self, digest: Option<Digest>) -> Result<Vec<T>> {
        digest.map_or(Ok(Vec::new()), |digest| self.read_blob(digest))
    }

    pub fn read_blob<T: Pod>(&self, digest: Digest) -> Result<Vec<T>> {
        let path = self.blobs.get_path(digest);
        let values = File::open(&path).and_then(|file| digest.read_values(file));
        values.map_err(|cause| build_unreadable_error(&path, cause.into()))
    }

    pub fn write_blob(&self, digest: Digest, bytes: &[u8]) -> Result<()> {
        let path = self.blobs.get_path(digest);
        if path.exists() {
            return Ok(());
        }
        write_file(AtomicWriter::new(), &path, bytes)
    }

    /// A crash at any point leaves either this commit or the previous one, with all its blobs.
    pub fn write_commit(&self, commit: &Commit, tensors: &Tensors) -> Result<()> {
        let checkpoint = &commit.checkpoint;
        // Once the run has finished, model/ contains all that the blobs did.
        let mut referenced = Vec::new();
        if !checkpoint.is_finished {
            referenced.push(self.blobs.get_path(checkpoint.model.frozen));
            for (digest, bytes) in checkpoint.list_blobs(tensors) {
                self.write_blob(digest, bytes)?;
                referenced.push(self.blobs.get_path(digest));
            }
        }
        let path = self.path.join(CHECKPOINT_PATH);
        write_file(AtomicWriter::new(), &path, &encode_state(commit)?)?;
        for entry in fs::read_dir(&self.blobs.directory)?.flatten() {
            if !referenced.contains(&entry.path()) {
                // On Windows this fails during a download, and the next commit tries again.
                fs::remove_file(entry.path()).ok();
            }
        }
        Ok(())
    }

    /// Needs no fsync: the commit contains the same metrics, and resuming rewrites them.
    pub fn write_metrics(&self, metrics: &Metrics) -> Result<()> {
        let (writer, path) = (
            AtomicWriter::new().with_fsync(false),
            self.path.join("metrics.json"),
        );
        write_file(writer, &path, &serde_json::to_vec_pretty(metrics)?)?;
        crate::tensorboard::write_scalars(&self.path, &metrics.list_scalars())
    }

    pub fn write_report(&self, metrics: &Metrics) -> Result<()> {
        let page = render_report(&self.context, self.dataset_name.as_deref(), metrics);
        write_file(
            AtomicWriter::new(),
            &self.path.join("report.html"),
            page.as_bytes(),
        )
    }
}

fn write_file(writer: AtomicWriter, path: &Path, bytes: &[u8]) -> Result<()> {
    (writer.write(path, bytes)).with_context(|| format!("cannot write {}", path.display()))
}

/// A run replaces and deletes files under `state/`, so that may contain only what an interrupted
/// start leaves there.
fn ensure_no_foreign_state(path: &Path) -> Result<()> {
    const OWN_NAMES: [&str; 3] = ["lock", "blobs", "run.json.partial"];
    let list_entries = |name| {
        fs::read_dir(path.join(name))
            .into_iter()
            .flatten()
            .flatten()
    };
    let is_own = |entry: fs::DirEntry| OWN_NAMES.iter().any(|name| entry.file_name() == *name);
    if list_entries("state").all(is_own) && list_entries(BLOBS_PATH).next().is_none() {
        return Ok(());
    }
    ensure_no_results(path, &["state"])
}

/// The operating system releases the lock when the process ends, however it ends.
fn acquire_lock(directory: &Path) -> Result<File> {
    let path = directory.join("state/lock");
    let describe_failure = || format!("cannot lock {}", path.display());
    let file = File::create(&path).with_context(describe_failure)?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).with_context(describe_failure),
            Err(TryLockError::WouldBlock) => ensure!(
                Instant::now() < deadline,
                "another process is running in {}. Stop it, or specify a new directory: {}",
                directory.display(),
                format_restart_command()
            ),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_released_within_the_timeout_is_acquired() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("state")).unwrap();
        let first_lock = acquire_lock(directory.path()).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(20));
            drop(first_lock);
        });
        acquire_lock(directory.path()).unwrap();
    }
}
