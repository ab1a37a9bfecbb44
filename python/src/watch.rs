//! `Watch`: continuous authentication.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use fed_access::State;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::profile::{Profile, parse_keyboard};
use crate::sample::{Sample, extract_recording};
use crate::task::{Task, run_task};

/// Events or presses between two checks for cancellation.
const CHUNK_LENGTH: usize = 200;

/// What a `Watch` concludes from the typing so far.
#[pyclass(frozen, get_all, module = "keystroke_federation")]
#[derive(Clone)]
pub struct Decision {
    /// The number of presses so far.
    keys: u64,
    /// From 0, which locks, to 1.
    trust: f32,
    /// "trusted", "unsure" or "locked".
    state: &'static str,
    /// Why the latest typing was not scored, if it was not.
    reason: Option<String>,
}

#[pymethods]
impl Decision {
    fn __repr__(&self) -> String {
        format!(
            "<Decision {} after {} keys, trust {:.2}>",
            self.state, self.keys, self.trust
        )
    }
}

impl From<fed_access::Decision> for Decision {
    fn from(decision: fed_access::Decision) -> Self {
        Self {
            keys: decision.keys,
            trust: decision.trust,
            state: get_state_name(decision.state),
            reason: decision.reason.map(|reason| reason.to_string()),
        }
    }
}

fn get_state_name(state: State) -> &'static str {
    match state {
        State::Trusted => "trusted",
        State::Unsure => "unsure",
        State::Locked => "locked",
    }
}

/// Authenticates one keyboard's typing continuously, against a free-text profile as it is now.
///
/// Trust ends after `trust_timeout` seconds without typing that confirms it.
#[pyclass(frozen, module = "keystroke_federation")]
pub struct Watch(Arc<Mutex<(fed_access::Watch, State)>>);

#[pymethods]
impl Watch {
    #[new]
    #[pyo3(signature = (profile, *, trust_timeout = 60.0, keyboard = None))]
    fn new(
        profile: &Bound<'_, Profile>,
        trust_timeout: f64,
        keyboard: Option<&str>,
    ) -> PyResult<Self> {
        let timeout = Duration::try_from_secs_f64(trust_timeout).ok();
        let timeout = timeout
            .filter(|timeout| !timeout.is_zero())
            .ok_or_else(|| {
                PyValueError::new_err(format!(
                    "trust_timeout is {trust_timeout}; expected a finite number of seconds above 0"
                ))
            })?;
        let (py, profile, keyboard) = (
            profile.py(),
            profile.get().clone(),
            parse_keyboard(keyboard)?,
        );
        run_task(py, None, move |_| {
            let verifier = Arc::unwrap_or_clone(profile.get_verifier(keyboard.as_ref())?);
            let mut watch = fed_access::Watch::new(verifier)?;
            watch.set_trust_timeout(timeout);
            Ok(Self(Arc::new(Mutex::new((watch, State::default())))))
        })
    }

    /// Handles events such as `{"type": "down", "code": "KeyA", "time": 1234.5}`, and returns the
    /// decisions that they complete. If one is invalid, none is handled.
    fn push_events(&self, events: &Bound<'_, PyAny>) -> PyResult<Vec<Decision>> {
        let recording = extract_recording(events)?;
        if recording.is_indexed() {
            return Err(PyValueError::new_err(
                "watched events need a code, and these have an index",
            ));
        }
        self.run_step(events.py(), move |task, watch| {
            task.map_chunks(recording.get_events(), CHUNK_LENGTH, |events| {
                let mut decisions = Vec::new();
                for event in events {
                    if let Some(basis) = event.get_key_basis() {
                        watch.set_key_basis(basis);
                    }
                    match event.into_key_event() {
                        Some(event) => decisions.extend(watch.event(event)?),
                        None => decisions.push(watch.reset()),
                    }
                }
                Ok(decisions)
            })
        })
    }

    /// Handles the presses of `sample`, and returns the decisions that they complete.
    fn push_sample(&self, sample: &Bound<'_, Sample>) -> PyResult<Vec<Decision>> {
        let (presses, key_basis) = (
            sample.get().get_free_text()?.presses.clone(),
            sample.get().key_basis,
        );
        self.run_step(sample.py(), move |task, watch| {
            if let Some(basis) = key_basis {
                watch.set_key_basis(basis);
            }
            task.map_chunks(&presses, CHUNK_LENGTH, |presses| {
                let decisions = presses
                    .iter()
                    .filter_map(|&press| watch.press(press).transpose());
                Ok(decisions.collect::<Result<_, _>>()?)
            })
        })
    }

    /// Counts the keys that are still down, and returns the decisions. Call it when the events end.
    fn flush(&self, py: Python<'_>) -> PyResult<Vec<Decision>> {
        self.run_step(py, |_, watch| Ok(watch.flush()?))
    }

    /// Ends a lock. Call it after the user has authenticated with another factor.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.run_step(py, |_, watch| Ok(vec![watch.reset()]))
            .map(drop)
    }

    /// "trusted", "unsure" or "locked", as of now.
    #[getter]
    fn get_state(&self, py: Python<'_>) -> &'static str {
        py.detach(|| {
            let (watch, state) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
            *state = watch
                .handle_timeout(Instant::now())
                .map_or(*state, |d| d.state);
            get_state_name(*state)
        })
    }
}

impl Watch {
    /// Expires trust if it is due, and then applies `step`. If that fails or is cancelled, the watch
    /// is as it was, so that no decision goes unreported.
    fn run_step(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&Task, &mut fed_access::Watch) -> Result<Vec<fed_access::Decision>>
        + Send
        + 'static,
    ) -> PyResult<Vec<Decision>> {
        let shared = self.0.clone();
        run_task(py, Some("watching"), move |task| {
            let mut current = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let mut watch = current.0.clone();
            let mut decisions = Vec::from_iter(watch.handle_timeout(Instant::now()));
            decisions.extend(step(&task, &mut watch)?);
            task.check_cancellation()?;
            *current = (watch, decisions.last().map_or(current.1, |d| d.state));
            Ok(decisions.into_iter().map(Decision::from).collect())
        })
    }
}
