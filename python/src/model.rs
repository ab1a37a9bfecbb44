//! `Model`, embeddings and tables of scores.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use fed_access::Models;
use fed_keystrokes::Corpus;
use fed_model::ModelOutputs;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;

use crate::sample::{extract_corpus, extract_free_text, extract_probes};
use crate::task::{Task, run_task};

/// Samples between two checks for cancellation.
const CHUNK_LENGTH: usize = 512;

static PRETRAINED_MODEL: Mutex<Option<Model>> = Mutex::new(None);

/// The model in the directory `path`, such as `runs/run-001/model`, or else the pretrained one.
#[pyclass(frozen, module = "keystroke_federation")]
#[derive(Clone)]
pub struct Model {
    pub inner: fed_model::Model,
    /// Identifies the model. A free-text profile stores it.
    #[pyo3(get)]
    pub digest: String,
    /// Has this model alone, and writes nothing.
    pub models: Arc<Models>,
}

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (path = None))]
    fn new(py: Python<'_>, path: Option<PathBuf>) -> PyResult<Self> {
        run_task(py, Some("loading the model"), move |_| {
            ModelSource::load_or_pretrained(path.map(ModelSource::Directory))
        })
    }

    fn __repr__(&self) -> String {
        format!("<Model {:.12}>", self.digest)
    }
}

impl Model {
    fn load(path: Option<PathBuf>) -> Result<Self> {
        let inner = fed_model::Model::load_or_pretrained(path.as_deref())?;
        Ok(Self {
            digest: inner.compute_digest()?,
            models: Arc::new(Models::only(inner.clone())?),
            inner,
        })
    }
}

/// A `model` argument.
pub enum ModelSource {
    Loaded(Box<Model>),
    Directory(PathBuf),
}

impl FromPyObject<'_, '_> for ModelSource {
    type Error = PyErr;

    fn extract(argument: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match argument.cast::<Model>() {
            Ok(model) => Ok(Self::Loaded(model.get().clone().into())),
            Err(_) => argument.extract().map(Self::Directory),
        }
    }
}

impl ModelSource {
    pub fn load_or_pretrained(source: Option<Self>) -> Result<Model> {
        match source {
            Some(Self::Loaded(model)) => Ok(*model),
            Some(Self::Directory(path)) => Model::load(Some(path)),
            None => {
                let mut cached = PRETRAINED_MODEL
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                let model = cached.take().map_or_else(|| Model::load(None), Ok)?;
                Ok(cached.insert(model).clone())
            }
        }
    }
}

/// Returns a row for each sample: its embedding, centred on the model's population and whitened.
#[pyfunction]
#[pyo3(signature = (samples, model = None, *, progress = true))]
pub fn embed<'py>(
    samples: &Bound<'py, PyAny>,
    model: Option<ModelSource>,
    progress: bool,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (py, samples) = (samples.py(), extract_free_text(samples)?);
    if let Some(index) = samples.iter().position(|sample| sample.presses.is_empty()) {
        return Err(PyValueError::new_err(format!(
            "samples[{index}] has no keys"
        )));
    }
    let (values, shape) = run_task(py, progress.then_some("embedding"), move |task| {
        let model = ModelSource::load_or_pretrained(model)?.inner;
        let rows = task.map_chunks(&samples, CHUNK_LENGTH, |chunk| {
            Ok(model.embed_samples(&Vec::from_iter(chunk))?)
        })?;
        let width = rows
            .first()
            .map_or(model.get_output_width(), |row| row.vector.len());
        let values = Vec::from_iter(rows.into_iter().flat_map(|row| row.vector));
        Ok((values, [samples.len(), width]))
    })?;
    values.into_pyarray(py).reshape(shape)
}

type Scores<'py> = (Bound<'py, PyArray2<f32>>, Bound<'py, PyArray1<i64>>);

/// Scores every sample of `probes` against every user of `enrolled`, as `fed-sim eval` does.
///
/// Returns `(scores, labels)`. `scores` has a row for each probe and a column for each user, both
/// in the order of `enrolled`, and holds log likelihood ratios. `labels` has each row's true column.
#[pyfunction]
#[pyo3(signature = (enrolled, probes, model = None, *, progress = true))]
pub fn compute_scores<'py>(
    enrolled: &Bound<'py, PyMapping>,
    probes: &Bound<'py, PyMapping>,
    model: Option<ModelSource>,
    progress: bool,
) -> PyResult<Scores<'py>> {
    let (py, enrolled) = (enrolled.py(), extract_corpus(enrolled)?);
    let probes = extract_probes(probes, &enrolled)?;
    if enrolled.users.len() < 2 || probes.count_samples() == 0 {
        let message = "scoring needs at least 2 enrolled users and 1 probe";
        return Err(PyValueError::new_err(message));
    }
    let table = run_task(py, progress.then_some("scoring"), move |task| {
        let model = ModelSource::load_or_pretrained(model)?.inner;
        let outputs = compute_outputs(&task, &model, &enrolled, &probes)?;
        task.check_cancellation()?;
        task.lock_status().message = "comparing".into();
        Ok(model.score_outputs(&outputs, &enrolled, &probes)?)
    })?;
    let shape = [table.true_labels.len(), table.user_count];
    let labels = PyArray1::from_iter(py, table.true_labels.iter().map(|&label| label as i64));
    Ok((table.scores.into_pyarray(py).reshape(shape)?, labels))
}

/// [`fed_model::Model::compute_corpus_outputs`], in steps that can be cancelled.
fn compute_outputs(
    task: &Task,
    model: &fed_model::Model,
    enrolled: &Corpus,
    probes: &Corpus,
) -> Result<ModelOutputs> {
    if model.is_classifier() {
        return Ok(model.compute_corpus_outputs(enrolled, probes)?);
    }
    let samples = Vec::from_iter(enrolled.iter_samples().chain(probes.iter_samples()));
    let outputs = task.map_chunks(&samples, CHUNK_LENGTH, |s| Ok(model.compute_outputs(s)?))?;
    let mut outputs = outputs.into_iter();
    let [enrolled, probes] = [enrolled, probes].map(|corpus| {
        let counts = corpus.users.iter().map(|user| user.samples.len());
        Vec::from_iter(counts.map(|count| outputs.by_ref().take(count).collect()))
    });
    Ok(ModelOutputs::Embeddings { enrolled, probes })
}
