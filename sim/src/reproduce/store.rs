//! The output directory. Each completed trial is one file under `trials/`, the only resume state.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fed_shell::format_command_with;
use fed_storage::{AtomicWriter, Envelope, ensure_no_results, read_text_bounded};

use super::analysis::bootstrap::RESAMPLE_COUNT;
use super::context::ExperimentContext;
use super::experiment::Experiment;
use super::trial::{Trial, VERSION};

const ENVELOPE: Envelope = Envelope::new(VERSION);
/// A trial has about 20 KB, and more with a t-SNE projection.
const MAX_TRIAL_BYTES: u64 = 64 << 20;

pub struct TrialStore {
    path: PathBuf,
    /// Sorted by experiment, then by seed.
    trials: Vec<Trial>,
    _lock: File,
}

impl TrialStore {
    /// Fails if `path` holds a trial whose inputs differ from those of `context`.
    pub fn open(path: &Path, context: &ExperimentContext) -> Result<Self> {
        let (trials_directory, directory) = (path.join("trials"), path.display());
        let suggested_command = format_command_with(&[("--out", "NEW_DIR")]);
        // An unrelated directory may also be named `trials`.
        let is_resumed = trials_directory.join("lock").exists()
            || fs::read_dir(&trials_directory)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| read_trial(&entry.path()).is_ok());
        if !is_resumed {
            ensure_no_results(path, &["report.html", "results.json", "plots", "tables"])?;
        }
        let lock = fs::create_dir_all(&trials_directory)
            .and_then(|()| File::create(trials_directory.join("lock")));
        let lock = lock.with_context(|| format!("cannot write to {directory}"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another process has locked {directory}; wait for it, or run: {suggested_command}"
                )
            }
            locked => locked.with_context(|| format!("cannot lock {directory}"))?,
        }

        let mut trials = Vec::new();
        for entry in fs::read_dir(&trials_directory)? {
            let file = entry?.path();
            let is_hidden = file
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if is_hidden || file.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            let trial = read_trial(&file).with_context(|| {
                format!(
                    "cannot use {}; remove it to run that experiment again",
                    file.display()
                )
            })?;
            if let Some(mismatch) = trial
                .inputs
                .describe_mismatch(&context.build_trial_inputs(trial.experiment)?)
            {
                bail!(
                    "{directory} holds a trial of {} from {mismatch}; use a new output directory: {suggested_command}",
                    trial.experiment
                );
            }
            if trial.inputs.program_version != env!("CARGO_PKG_VERSION") {
                tracing::info!(
                    experiment = %trial.experiment,
                    release = %trial.inputs.program_version,
                    "reusing a trial from another release"
                );
            }
            trials.push(trial);
        }
        trials.sort_by_key(|trial| (trial.experiment, trial.seed));
        trials.dedup_by_key(|trial| (trial.experiment, trial.seed));
        Ok(Self {
            path: path.into(),
            trials,
            _lock: lock,
        })
    }

    pub fn get_trials(&self) -> &[Trial] {
        &self.trials
    }

    pub fn has_trial(&self, experiment: Experiment, seed: u64) -> bool {
        let matches_seed = |trial: &Trial| trial.seed == seed || !experiment.1.depends_on_seed();
        self.trials
            .iter()
            .any(|trial| trial.experiment == experiment && matches_seed(trial))
    }

    pub fn add_trial(&mut self, trial: Trial) -> Result<()> {
        let name = format!(
            "trials/{}.json",
            trial.experiment.format_file_stem(trial.seed)
        );
        self.write_file(&name, ENVELOPE.encode(&trial)?)?;
        self.trials.push(trial);
        self.trials
            .sort_by_key(|trial| (trial.experiment, trial.seed));
        Ok(())
    }

    /// Returns the directory of a trial's `model/` and, if federated, of the other outputs of `fed-sim run`.
    pub fn get_run_directory(&self, experiment: Experiment, seed: u64) -> PathBuf {
        self.path
            .join("runs")
            .join(experiment.format_file_stem(seed))
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let file = self.path.join(name);
        fs::create_dir_all(file.parent().unwrap_or(&self.path))
            .and_then(|()| AtomicWriter::new().write(&file, content.as_ref()))
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

fn read_trial(file: &Path) -> Result<Trial> {
    let trial: Trial = ENVELOPE.decode(read_text_bounded(file, MAX_TRIAL_BYTES)?.as_bytes())?;
    ensure!(
        trial.resamples.len() == RESAMPLE_COUNT,
        "expected {RESAMPLE_COUNT} bootstrap resamples, found {}",
        trial.resamples.len()
    );
    Ok(trial)
}
