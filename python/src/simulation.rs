//! Runs a simulated federation, as `fed-sim run` does.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use fed_config::Override;
use fed_server::{Metrics, RunArgs};
use fed_sim::{Simulation, SimulationData};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;

use crate::error::convert_error;
use crate::metrics::convert_to_python;
use crate::sample::{extract_corpus, extract_probes};
use crate::task::{POLL_INTERVAL, Task, run_task};

/// The last steps of a cancelled run hold this, as they hold the lock of its output directory.
static SHUTDOWN_LOCK: Mutex<()> = Mutex::new(());

/// The arguments of `run_simulation` in `_simulation.py`, other than the data.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    corpus_name: String,
    /// Dotted keys, and values in TOML.
    overrides: Vec<(String, String)>,
    config: Option<PathBuf>,
    seed: u64,
    model: Option<PathBuf>,
    output_directory: Option<PathBuf>,
    holdout: Option<f64>,
    progress: bool,
}

/// Returns the metrics and the output directory.
#[pyfunction]
pub fn run_simulation<'py>(
    corpus: &Bound<'py, PyMapping>,
    probes: Option<&Bound<'py, PyMapping>>,
    settings: Settings,
) -> PyResult<(Bound<'py, PyAny>, PathBuf)> {
    let (py, corpus) = (corpus.py(), extract_corpus(corpus)?);
    if let Some(user) = corpus.users.iter().find(|user| user.samples.is_empty()) {
        return Err(PyValueError::new_err(format!(
            "user {:?} has no samples",
            user.name
        )));
    }
    let probes = probes
        .map(|probes| extract_probes(probes, &corpus))
        .transpose()?;
    let mut args = RunArgs::default();
    for (key, value) in &settings.overrides {
        (args.config.overrides).push(Override::new(key, value).map_err(convert_error)?);
    }
    (args.config.config, args.seed) = (settings.config, settings.seed);
    (args.model, args.out) = (settings.model, settings.output_directory);
    let (metrics, directory) = run_task(py, settings.progress.then_some("rounds"), move |task| {
        let data = SimulationData {
            corpus: &corpus,
            name: settings.corpus_name,
            probes: probes.as_ref(),
            holdout_fraction: settings.holdout,
        };
        drop(SHUTDOWN_LOCK.lock());
        let runtime = tokio::runtime::Runtime::new()?;
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                error = wait_for_cancellation(&task) => Err(error),
                result = simulate_federation(args, data, task.clone()) => result,
            }
        });
        let _lock = SHUTDOWN_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        drop(runtime);
        result
    })?;
    Ok((convert_to_python(py, &metrics)?, directory))
}

async fn wait_for_cancellation(task: &Task) -> anyhow::Error {
    loop {
        match task.check_cancellation() {
            Ok(()) => tokio::time::sleep(POLL_INTERVAL).await,
            Err(error) => return error,
        }
    }
}

async fn simulate_federation(
    args: RunArgs,
    data: SimulationData<'_>,
    task: Arc<Task>,
) -> Result<(Metrics, PathBuf)> {
    let options = args.into_options()?;
    task.lock_status().total = Some(options.config.federation.rounds as usize);
    let simulation = Simulation::open_with_data(options, data, None).await?;
    let directory = simulation.get_output_directory().to_owned();
    let metrics = simulation.run_to_completion(move |line| {
        tracing::info!(target: "fed_python", "{line}");
        let (label, _) = line.split_once(':').unwrap_or_default();
        let round = label
            .strip_prefix("round ")
            .and_then(|round| round.parse().ok());
        let mut status = task.lock_status();
        status.position = round.unwrap_or(status.position);
    });
    let metrics = metrics.await?;
    metrics.check_completion(&directory)?;
    Ok((metrics, directory))
}
