use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fed_shell::format_command_with;
use fed_storage::ModelDirectory;

/// Where the finished model is saved.
pub enum ModelOutput {
    Directory(PathBuf),
    /// A directory under `runs/` named after the run, which all its clients on this machine share.
    PerRun,
    /// In the simulator, the coordinator's copy is enough.
    Discard,
}

impl ModelOutput {
    /// Checks, before any training, that the model of `run` can be saved.
    pub(crate) fn prepare_directory(&self, run: &str) -> Result<()> {
        let Some(directory) = self.get_directory(run) else {
            return Ok(());
        };
        ModelDirectory {
            output_directory: &directory,
            run_id: run,
        }
        .is_written()?;
        // Creating each run's directory here would let a coordinator create any number of them.
        let path = if matches!(self, Self::PerRun) {
            Path::new("runs")
        } else {
            &directory
        };
        std::fs::create_dir_all(path).with_context(|| {
            let command = format_command_with(&[("--out", "DIR")]);
            format!(
                "cannot create {}; specify another directory: {command}",
                path.display()
            )
        })
    }

    /// `None` if the model is discarded.
    pub fn get_directory(&self, run_id: &str) -> Option<PathBuf> {
        match self {
            Self::Directory(directory) => Some(directory.clone()),
            Self::PerRun => Some(format!("runs/client-{run_id:.12}").into()),
            Self::Discard => None,
        }
    }
}
