//! Output directories and the data directory.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use fed_shell::{escape_controls, format_command_with};

use crate::{StagingDirectory, read_text_bounded};

/// This project's directory in the user's data directory.
pub fn get_data_directory() -> Result<PathBuf> {
    let base = dirs::data_dir().context("this user has no data directory; set XDG_DATA_HOME")?;
    Ok(base.join("keystroke-federation"))
}

/// Creates `runs/NAME-N`, with the first unused number N.
pub fn create_run_directory(name: &str) -> Result<PathBuf> {
    let describe_error = || {
        let command = format_command_with(&[("--out", "DIR")]);
        format!("cannot create a directory under runs/; specify another location: {command}")
    };
    fs::create_dir_all("runs").with_context(describe_error)?;
    let mut number = 1;
    loop {
        let directory = Path::new("runs").join(format!("{name}-{number:03}"));
        match fs::create_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|()| directory).with_context(describe_error),
        }
    }
}

/// Long-running commands create these entries first, and their results later.
const IN_PROGRESS_MARKERS: [&str; 3] = [
    "state/run.json",
    "trials/lock",
    "model-without-channels.checkpoint",
];

/// For a command that finds nothing to resume in `output_directory`. Fails if it contains one of
/// `result_names`, which the command would replace, or another command's work in progress.
pub fn ensure_no_results(output_directory: &Path, result_names: &[&str]) -> Result<()> {
    for name in result_names.iter().chain(&IN_PROGRESS_MARKERS) {
        ensure!(
            output_directory.join(name).symlink_metadata().is_err(),
            "{} already contains {name}, and is unchanged; specify a new directory: {}",
            escape_controls(output_directory.display()),
            format_command_with(&[("--out", "NEW_DIR")])
        );
    }
    Ok(())
}

/// `DIR/model/`, which is written atomically and records its run ID, so that no other run replaces it.
pub struct ModelDirectory<'a> {
    pub output_directory: &'a Path,
    pub run_id: &'a str,
}

impl ModelDirectory<'_> {
    const RUN_ID_FILE: &'static str = "run.txt";

    pub fn get_path(&self) -> PathBuf {
        self.output_directory.join("model")
    }

    /// Whether this run's model exists. Anything else at its path is an error.
    pub fn is_written(&self) -> Result<bool> {
        let path = self.get_path();
        StagingDirectory::remove_abandoned(&path);
        if !path.exists() {
            return Ok(false);
        }
        let run = read_text_bounded(&path.join(Self::RUN_ID_FILE), 1024).unwrap_or_default();
        ensure!(
            run == self.run_id,
            "{} contains another run's model, and is unchanged; specify a new directory: {}",
            escape_controls(path.display()),
            format_command_with(&[("--out", "NEW_DIR")])
        );
        Ok(true)
    }

    /// Calls `save` with a temporary directory, and then renames it. Several processes may race to do so.
    pub fn write(&self, save: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if self.is_written()? {
            return Ok(());
        }
        let stage = || {
            let staging = StagingDirectory::create(&self.get_path())?;
            let staged = staging.get_path();
            save(&staged)?;
            fs::write(staged.join(Self::RUN_ID_FILE), self.run_id)?;
            for file in fs::read_dir(&staged)? {
                File::options()
                    .append(true)
                    .open(file?.path())?
                    .sync_all()?;
            }
            match staging.commit() {
                Err(error) if !self.is_written()? => Err(error.into()),
                _ => anyhow::Ok(()),
            }
        };
        stage().with_context(|| format!("cannot write {}", self.get_path().display()))
    }

    /// Writes a fleet's model with `digest`, and returns its path. It replaces only another model
    /// that this function wrote. The caller must exclude other writers.
    pub fn write_fleet_model(
        output_directory: &Path,
        digest: &str,
        save: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        const PREFIX: &str = "fleet ";
        let run_id = &format!("{PREFIX}{digest}");
        let target = ModelDirectory {
            output_directory,
            run_id,
        };
        let path = target.get_path();
        let stored_id = read_text_bounded(&path.join(Self::RUN_ID_FILE), 1024).unwrap_or_default();
        if stored_id == *run_id || !stored_id.starts_with(PREFIX) {
            return target.write(save).map(|()| path);
        }
        let replace = || {
            let staging = StagingDirectory::create(&path)?;
            let staged = ModelDirectory {
                output_directory: &staging.get_path(),
                run_id,
            };
            staged.write(save)?;
            fs::rename(&path, staging.get_path().join("previous"))?;
            anyhow::Ok(fs::rename(staged.get_path(), &path)?)
        };
        replace().with_context(|| format!("cannot replace {}", path.display()))?;
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_written_atomically_and_no_other_run_replaces_it() {
        let out = tempfile::tempdir().unwrap();
        let open_directory = |run| ModelDirectory {
            output_directory: out.path(),
            run_id: run,
        };
        let build_writer = |text: &'static str| {
            move |dir: &Path| {
                fs::create_dir(dir)?;
                Ok(fs::write(dir.join("weights"), text)?)
            }
        };
        assert!(
            open_directory("a")
                .write(|_| anyhow::bail!("disk full"))
                .is_err()
        );
        assert_eq!(fs::read_dir(out.path()).unwrap().count(), 0);

        open_directory("a").write(build_writer("first")).unwrap();
        open_directory("a").write(build_writer("again")).unwrap();
        let error = open_directory("b")
            .write(build_writer("other"))
            .unwrap_err();
        assert!(error.to_string().contains("another run"), "{error}");
        assert_eq!(
            fs::read(open_directory("a").get_path().join("weights")).unwrap(),
            b"first"
        );
    }
}
