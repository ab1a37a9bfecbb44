//! Reads, generates and splits corpora.

use std::path::PathBuf;

use clap::{Args, FromArgMatches};
use fed_cli::ReadArgs;
use fed_datasets::{Diagnostics, ReadOptions};
use fed_keystrokes::{Synthetic, User};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};

use crate::sample::{Sample, convert_corpus};
use crate::task::run_task;

/// At 6 bytes each, far more than a study needs, and less than a mistyped size would take.
const MAX_GENERATED_KEY_COUNT: usize = 1_000_000_000;

/// `flags` are those of the programs, so that both accept the same values.
fn parse_flags(flags: Vec<String>) -> PyResult<ReadOptions> {
    let command = ReadArgs::augment_args(clap::Command::new("read").no_binary_name(true));
    let matches = command.try_get_matches_from(flags);
    let args = matches.and_then(|matches| ReadArgs::from_arg_matches(&matches));
    let args = args.map_err(|error| {
        let text = error.to_string();
        let summary = text.split("\n\n").next().unwrap_or_default();
        PyValueError::new_err(summary.trim_start_matches("error: ").to_owned())
    })?;
    Ok(args.to_options())
}

fn log_skipped_items(diagnostics: &Diagnostics) {
    match diagnostics.format_summary() {
        Some(summary) if diagnostics.by_reason.is_empty() => tracing::info!("{summary}"),
        Some(summary) => tracing::warn!("{summary}"),
        None => {}
    }
}

#[pyfunction]
pub fn read_corpus(
    py: Python<'_>,
    path: PathBuf,
    flags: Vec<String>,
    is_one_user: bool,
    progress: bool,
) -> PyResult<Bound<'_, PyDict>> {
    let options = parse_flags(flags)?;
    let dataset = run_task(py, progress.then_some("reading"), move |_| {
        let dataset = match is_one_user {
            true => fed_datasets::read_one_user(&path, &options)?,
            false => fed_datasets::read_corpus(&path, &options)?,
        };
        log_skipped_items(&dataset.diagnostics);
        Ok(dataset)
    })?;
    convert_corpus(py, dataset.corpus, dataset.key_basis)
}

#[pyfunction]
pub fn read_sample(
    py: Python<'_>,
    path: PathBuf,
    flags: Vec<String>,
    progress: bool,
) -> PyResult<Sample> {
    let options = parse_flags(flags)?;
    run_task(py, progress.then_some("reading"), move |_| {
        let (sample, key_basis, skipped) = fed_datasets::read_sample_with_basis(&path, &options)?;
        log_skipped_items(&skipped);
        Ok(Sample::from_presses(sample.presses, key_basis))
    })
}

/// Generates synthetic users, who are named "1", "2" and so on. They are not real people.
#[pyfunction]
#[pyo3(signature = (user_count = 40, sample_count = 30, *, key_count = 100, seed = 0))]
pub fn generate_corpus(
    py: Python<'_>,
    user_count: usize,
    sample_count: usize,
    key_count: usize,
    seed: u64,
) -> PyResult<Bound<'_, PyDict>> {
    let total = user_count
        .saturating_mul(sample_count)
        .saturating_mul(key_count);
    if !(1..=MAX_GENERATED_KEY_COUNT).contains(&total) {
        return Err(PyValueError::new_err(format!(
            "user_count * sample_count * key_count is {total}; expected 1 to {MAX_GENERATED_KEY_COUNT}"
        )));
    }
    let synthetic = Synthetic {
        users: user_count,
        samples_per_user: sample_count..=sample_count,
        keys_per_sample: key_count..=key_count,
        seed,
        ..Synthetic::default()
    };
    let corpus = run_task(py, Some("generating"), move |_| Ok(synthetic.generate()))?;
    convert_corpus(py, corpus, None)
}

/// Returns each user's earlier samples, and their last fifth, as `fed-sim eval` divides them.
#[pyfunction]
pub fn split_corpus<'py>(
    corpus: &Bound<'py, PyMapping>,
) -> PyResult<(Bound<'py, PyDict>, Bound<'py, PyDict>)> {
    let (enrolled, probes) = (PyDict::new(corpus.py()), PyDict::new(corpus.py()));
    for item in corpus.items()? {
        let (name, samples): (Bound<'_, PyAny>, Vec<Bound<'_, Sample>>) = item.extract()?;
        // Only the number of samples decides the split.
        let user = User {
            name: String::new(),
            samples: vec![Default::default(); samples.len()],
        };
        let (earlier, later) = samples.split_at(user.split_by_time().0.len());
        enrolled.set_item(&name, earlier)?;
        probes.set_item(&name, later)?;
    }
    Ok((enrolled, probes))
}
