//! Error rates of scores.

use fed_biometrics::{ScoreTable, compute_equal_error_rate};
use fed_sim::{RocCurve, get_det_grid};
use numpy::{AllowTypeChange, IntoPyArray, PyArray1, PyArrayLike2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;

use crate::error::convert_error;
use crate::sample::FloatArray;
use crate::task::run_task;

type ScoreArray<'py> = PyArrayLike2<'py, f64, AllowTypeChange>;
type RateArray<'py> = Bound<'py, PyArray1<f64>>;

/// The Python value of `value`'s JSON.
pub fn convert_to_python<'py>(
    py: Python<'py>,
    value: &impl Serialize,
) -> PyResult<Bound<'py, PyAny>> {
    let text = serde_json::to_string(value).map_err(convert_error)?;
    py.import("json")?.call_method1("loads", (text,))
}

/// An infinite score, such as that of a refused sample, becomes the nearest finite one.
fn convert_scores<'a>(name: &str, scores: impl IntoIterator<Item = &'a f64>) -> PyResult<Vec<f32>> {
    let scores = scores
        .into_iter()
        .map(|&score| (score as f32).clamp(f32::MIN, f32::MAX));
    let scores = Vec::from_iter(scores);
    if scores.is_empty() || scores.iter().any(|score| score.is_nan()) {
        return Err(PyValueError::new_err(format!(
            "{name} is empty or contains NaN"
        )));
    }
    Ok(scores)
}

fn extract_table(scores: ScoreArray, labels: FloatArray) -> PyResult<ScoreTable> {
    let (scores, labels) = (scores.as_array(), labels.as_array());
    let (row_count, user_count) = scores.dim();
    if user_count < 2 || labels.len() != row_count {
        return Err(PyValueError::new_err(format!(
            "scores has shape ({row_count}, {user_count}); expected a row for each of the {} labels, and at least 2 columns",
            labels.len()
        )));
    }
    let is_column = |label: f64| label as usize as f64 == label && (label as usize) < user_count;
    if let Some(label) = labels.iter().find(|&&label| !is_column(label)) {
        return Err(PyValueError::new_err(format!(
            "labels contains {label}; expected column indices from 0 to {}",
            user_count - 1
        )));
    }
    Ok(ScoreTable {
        user_count,
        true_labels: labels.iter().map(|&label| label as usize).collect(),
        scores: convert_scores("scores", scores)?,
    })
}

/// Returns `accuracy`, `eer`, `eer_closed` and `eer_per_user` of the result of `compute_scores`.
#[pyfunction]
pub fn compute_metrics<'py>(
    py: Python<'py>,
    scores: ScoreArray,
    labels: FloatArray,
) -> PyResult<Bound<'py, PyAny>> {
    let table = extract_table(scores, labels)?;
    let metrics = run_task(py, Some("computing"), move |_| Ok(table.compute_metrics()))?;
    convert_to_python(py, &metrics)
}

/// Returns false accept rates from 0.0001 to 1, and the lowest false reject rate at each.
///
/// The arguments are the result of `compute_scores`.
#[pyfunction]
pub fn compute_det_curve<'py>(
    py: Python<'py>,
    scores: ScoreArray,
    labels: FloatArray,
) -> PyResult<(RateArray<'py>, RateArray<'py>)> {
    let table = extract_table(scores, labels)?;
    let rates = run_task(py, Some("computing"), move |_| {
        Ok(RocCurve::new(&table).compute_det_curve())
    })?;
    Ok((
        PyArray1::from_iter(py, get_det_grid()),
        rates.into_pyarray(py),
    ))
}

/// Returns the equal error rate of two lists of scores, in which higher is more similar.
#[pyfunction]
pub fn compute_eer(py: Python<'_>, genuine: FloatArray, impostor: FloatArray) -> PyResult<f64> {
    let mut genuine = convert_scores("genuine", genuine.as_array())?;
    let mut impostor = convert_scores("impostor", impostor.as_array())?;
    run_task(py, Some("computing"), move |_| {
        Ok(compute_equal_error_rate(&mut genuine, &mut impostor))
    })
}
