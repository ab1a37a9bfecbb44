//! The sample arguments of `verify` and `identify`, and their line of output for each sample.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use fed_access::{Far, Refusal, Verdict};
use fed_keystrokes::{KeyBasis, Sample};
use fed_shell::quote_word;
use serde::Serialize;

use super::output::print_line;

#[derive(clap::Args)]
pub struct SampleArgs {
    /// The samples to score. A file is one sample, and so is each file in a directory or below it
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The target false accept rate
    #[arg(long, default_value_t, value_name = "RATE")]
    pub far: Far,
    /// The directory of a profile's model, if the profile was enrolled on another machine
    #[arg(long, value_name = "DIR")]
    pub model: Option<PathBuf>,
    /// Print a JSON object for each sample
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reader: fed_cli::ReadArgs,
}

/// The command-specific fields of an output line. The default is for a sample that cannot be read.
pub trait Outcome: Default + Serialize {
    fn to_text(&self) -> String;
    fn get_exit_status(&self) -> u8;
}

#[derive(Serialize)]
struct JsonLine<'a, A> {
    path: &'a str,
    #[serde(flatten)]
    outcome: &'a A,
    score: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

impl SampleArgs {
    /// Prints a line for each sample, continues after an error, and returns the highest exit status.
    pub fn score_samples<A: Outcome>(
        &self,
        score_sample: impl Fn(&Sample, Option<KeyBasis>) -> Result<(A, Result<f32, Refusal>)>,
    ) -> Result<ExitCode> {
        let mut max_status = 0;
        for path in self.paths.iter().flat_map(|path| list_samples(path)) {
            let (outcome, score) = match self
                .read_sample(&path)
                .and_then(|(sample, basis)| score_sample(&sample, basis))
            {
                Ok((outcome, score)) => (outcome, score.map_err(|reason| reason.to_string())),
                Err(error) => {
                    tracing::error!("{error:#}");
                    max_status = 2;
                    (A::default(), Err(format!("error: {error:#}")))
                }
            };
            max_status = max_status.max(outcome.get_exit_status());
            let line = match &score {
                _ if self.json => serde_json::to_string(&JsonLine {
                    path: &path.to_string_lossy(),
                    outcome: &outcome,
                    score: score.as_ref().map_or(Verdict::NO_SCORE, |score| *score),
                    reason: score.as_ref().err().map(String::as_str),
                })?,
                Ok(score) => format!(
                    "{}: {} (score {score:.2})",
                    quote_word(&path),
                    outcome.to_text()
                ),
                Err(reason) => format!("{}: {} ({reason})", quote_word(&path), outcome.to_text()),
            };
            print_line(line)?;
        }
        Ok(max_status.into())
    }

    fn read_sample(&self, path: &Path) -> Result<(Sample, Option<KeyBasis>)> {
        let (sample, basis, skipped) =
            fed_datasets::read_sample_with_basis(path, &self.reader.to_options())?;
        if let Some(skipped) = skipped.format_summary() {
            tracing::warn!("{}: {skipped}", quote_word(path));
        }
        Ok((sample, basis))
    }
}

/// The files under `path`. If there is none, the reader gets `path` and reports the error.
fn list_samples(path: &Path) -> Vec<PathBuf> {
    let mut samples = list_files_recursively(path);
    if samples.is_empty() {
        samples.push(path.into());
    }
    samples
}

fn list_files_recursively(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = list_visible_entries(path) else {
        return vec![path.into()];
    };
    // A link to a directory may form a cycle, so the reader gets it, as one sample.
    let expand = |entry: PathBuf| {
        if entry.is_symlink() {
            vec![entry]
        } else {
            list_files_recursively(&entry)
        }
    };
    entries.into_iter().flat_map(expand).collect()
}

/// Sorts shorter names first, so that numbered files are in order.
pub fn list_visible_entries(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(paths)
}
