//! `Sample`, and the conversion of corpora and events.

use fed_access::Recording;
use fed_keystrokes::{Corpus, Key, KeyBasis, Millis, Pairer, Press, User};
use numpy::{AllowTypeChange, IntoPyArray, PyArray1, PyArrayLike1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyMapping, PySlice, PyTuple};

pub type FloatArray<'py> = PyArrayLike1<'py, f64, AllowTypeChange>;

/// Consecutive key presses of one user. It is immutable.
///
/// `keys` are virtual-key codes, key names or one string of characters. `hold` is the time from a
/// key going down to its coming up, and `flight` from the previous key going down to this one, in
/// ms. A time that is NaN, negative or above 1,500 ms is unknown.
#[pyclass(frozen, eq, module = "keystroke_federation")]
#[derive(Clone)]
pub struct Sample {
    pub inner: fed_keystrokes::Sample,
    pub key_basis: Option<KeyBasis>,
    /// Whether the keys are placeholders for the characters of a password.
    pub is_indexed: bool,
}

impl PartialEq for Sample {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

#[pymethods]
impl Sample {
    #[new]
    fn new(keys: &Bound<'_, PyAny>, hold: FloatArray, flight: FloatArray) -> PyResult<Self> {
        let (rows, key_basis) = extract_rows(keys, [("hold", hold), ("flight", flight)])?;
        let presses = rows.into_iter().map(|(key, hold, flight)| Press {
            key: Key::from_code(key.0),
            hold: Millis::new(hold),
            flight: Millis::new(flight),
        });
        Ok(Self::from_presses(presses.collect(), key_basis))
    }

    /// Builds a sample from the times at which each key went down and came up, in ms.
    ///
    /// `down` must not decrease. An `up` of NaN is unknown. Auto-repeat is folded into one press.
    #[staticmethod]
    fn from_timestamps(
        keys: &Bound<'_, PyAny>,
        down: FloatArray,
        up: FloatArray,
    ) -> PyResult<Self> {
        let (rows, key_basis) = extract_rows(keys, [("down", down), ("up", up)])?;
        let (mut pairer, mut presses, mut previous) = (Pairer::default(), Vec::new(), f64::MIN);
        for (index, (key, down, up)) in rows.into_iter().enumerate() {
            if !down.is_finite() || down < previous || up < down {
                return Err(PyValueError::new_err(format!(
                    "down[{index}] is {down}; expected a finite time in ms, from the previous down to up[{index}]"
                )));
            }
            previous = down;
            pairer.push_press(key, down, up.is_finite().then_some(up));
            presses.extend(std::iter::from_fn(|| pairer.pop()));
        }
        pairer.flush();
        presses.extend(std::iter::from_fn(|| pairer.pop()));
        Ok(Self::from_presses(presses, key_basis))
    }

    /// Builds a sample from events such as `{"type": "down", "code": "KeyA", "time": 1234.5}`.
    ///
    /// Events from a password field have `index` in place of `code`.
    #[staticmethod]
    fn from_events(events: &Bound<'_, PyAny>) -> PyResult<Self> {
        let recording = extract_recording(events)?;
        Ok(Self {
            inner: recording.to_sample(),
            key_basis: recording.get_key_basis(),
            is_indexed: recording.is_indexed(),
        })
    }

    /// The virtual-key code of each press.
    #[getter]
    fn get_keys<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<u8>> {
        PyArray1::from_iter(py, self.inner.presses.iter().map(|press| press.key.0))
    }

    /// The hold time of each press in ms, or NaN.
    #[getter]
    fn get_hold<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f32>> {
        self.collect_times(|press| press.hold).into_pyarray(py)
    }

    /// The time since the previous press in ms, or NaN.
    #[getter]
    fn get_flight<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f32>> {
        self.collect_times(|press| press.flight).into_pyarray(py)
    }

    fn __len__(&self) -> usize {
        self.inner.presses.len()
    }

    fn __getitem__(&self, range: &Bound<'_, PySlice>) -> PyResult<Self> {
        let range = range.indices(self.inner.presses.len() as isize)?;
        if range.step != 1 {
            return Err(PyValueError::new_err(
                "a slice of a Sample must have step 1",
            ));
        }
        let presses = &self.inner.presses[range.start as usize..][..range.slicelength];
        Ok(Self {
            is_indexed: self.is_indexed,
            ..Self::from_presses(presses.to_vec(), self.key_basis)
        })
    }

    /// Shows no key, since notebooks and logs keep what is displayed.
    fn __repr__(&self) -> String {
        format!("<Sample of {} keys>", self.inner.presses.len())
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let (py, sample) = (this.py(), this.get());
        let is_position = sample.key_basis.map(|basis| basis == KeyBasis::Position);
        let arrays = (
            sample.get_keys(py),
            sample.get_hold(py),
            sample.get_flight(py),
        );
        let arguments = (arrays, is_position, sample.is_indexed);
        (this.get_type().getattr("_restore")?, arguments).into_pyobject(py)
    }

    #[staticmethod]
    fn _restore(
        arrays: (Bound<'_, PyAny>, FloatArray, FloatArray),
        is_position: Option<bool>,
        is_indexed: bool,
    ) -> PyResult<Self> {
        Ok(Self {
            key_basis: is_position.map(|is_position| match is_position {
                true => KeyBasis::Position,
                false => KeyBasis::Character,
            }),
            is_indexed,
            ..Self::new(&arrays.0, arrays.1, arrays.2)?
        })
    }
}

impl Sample {
    pub fn from_presses(presses: Vec<Press>, key_basis: Option<KeyBasis>) -> Self {
        Self {
            inner: fed_keystrokes::Sample { presses },
            key_basis,
            is_indexed: false,
        }
    }

    /// Fails for placeholder keys, which a model would take for letters.
    pub fn get_free_text(&self) -> PyResult<&fed_keystrokes::Sample> {
        let message = "a sample of events with an index has no keys, and suits only a fixed phrase";
        match self.is_indexed {
            true => Err(PyValueError::new_err(message)),
            false => Ok(&self.inner),
        }
    }

    fn collect_times(&self, get_time: fn(&Press) -> Option<Millis>) -> Vec<f32> {
        let times = self.inner.presses.iter().map(get_time);
        Vec::from_iter(times.map(|time| time.map_or(f32::NAN, |ms| ms.get().into())))
    }
}

/// A key and its two times.
type Row = (Key, f64, f64);

/// No error message quotes a key.
fn extract_rows(
    keys: &Bound<'_, PyAny>,
    times: [(&str, FloatArray); 2],
) -> PyResult<(Vec<Row>, Option<KeyBasis>)> {
    let (mut parsed, mut key_basis) = (Vec::new(), None);
    for (index, key) in keys.try_iter()?.enumerate() {
        let key = key?;
        let key = match key.cast::<pyo3::types::PyString>() {
            Ok(name) => {
                let name = name.to_str()?;
                key_basis = key_basis.or_else(|| KeyBasis::from_key_name(name));
                Some(Key::from_sided_name(name).unwrap_or_else(|| Key::from_event_code(name)))
            }
            Err(_) => (key.extract::<f64>().ok())
                .filter(|code| f64::from(*code as u8) == *code)
                .map(|code| Key(code as u8)),
        };
        parsed.push(key.ok_or_else(|| {
            PyValueError::new_err(format!(
                "keys[{index}] is neither a key name nor a virtual-key code from 0 to 255"
            ))
        })?);
    }
    let [first, second] = times.each_ref().map(|(_, array)| array.as_array());
    if first.len() != parsed.len() || second.len() != parsed.len() {
        return Err(PyValueError::new_err(format!(
            "keys, {} and {} must have one length, and have {}, {} and {}",
            times[0].0,
            times[1].0,
            parsed.len(),
            first.len(),
            second.len()
        )));
    }
    let rows = parsed.into_iter().zip(first).zip(second);
    Ok((rows.map(|((key, a), b)| (key, *a, *b)).collect(), key_basis))
}

/// Parses an iterable of event dicts, with the parser of `watch` and of the service.
pub fn extract_recording(events: &Bound<'_, PyAny>) -> PyResult<Recording> {
    let module = events.py().import("keystroke_federation._json")?;
    let text: String = module.call_method1("encode_events", (events,))?.extract()?;
    serde_json::from_str(&text).map_err(|error| {
        // The position is in text that the caller never saw.
        let message = error.to_string();
        PyValueError::new_err(
            message
                .split(" at line ")
                .next()
                .unwrap_or_default()
                .to_owned(),
        )
    })
}

/// Copies an iterable of `Sample`.
pub fn extract_samples(samples: &Bound<'_, PyAny>) -> PyResult<Vec<Sample>> {
    if samples.is_instance_of::<Sample>() {
        return Err(PyTypeError::new_err(
            "expected a list of Sample, and got one Sample",
        ));
    }
    let copy_sample = |item: PyResult<Bound<'_, PyAny>>| Ok(item?.cast::<Sample>()?.get().clone());
    samples.try_iter()?.map(copy_sample).collect()
}

/// As [`extract_samples`], for a model.
pub fn extract_free_text(samples: &Bound<'_, PyAny>) -> PyResult<Vec<fed_keystrokes::Sample>> {
    let samples = extract_samples(samples)?;
    samples.iter().map(|s| s.get_free_text().cloned()).collect()
}

/// Copies a mapping from user names to samples. As in a corpus that was read, none may be empty.
pub fn extract_corpus(corpus: &Bound<'_, PyMapping>) -> PyResult<Corpus> {
    let users = corpus.items()?.iter().map(|item| {
        let (name, samples): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
        let (name, samples) = (name.str()?.to_string(), extract_free_text(&samples)?);
        match samples.iter().position(|sample| sample.presses.is_empty()) {
            Some(index) => Err(PyValueError::new_err(format!(
                "sample {index} of user {name:?} has no keys"
            ))),
            None => Ok(User { name, samples }),
        }
    });
    Ok(Corpus {
        users: users.collect::<PyResult<_>>()?,
    })
}

/// The samples of `probes` for each user of `enrolled`, in its order.
pub fn extract_probes(probes: &Bound<'_, PyMapping>, enrolled: &Corpus) -> PyResult<Corpus> {
    let users = extract_corpus(probes)?.users.into_iter();
    let mut by_name = std::collections::BTreeMap::from_iter(users.map(|u| (u.name, u.samples)));
    let users = Vec::from_iter(enrolled.users.iter().map(|user| User {
        name: user.name.clone(),
        samples: by_name.remove(&user.name).unwrap_or_default(),
    }));
    match by_name.first_key_value() {
        Some((name, _)) => Err(PyValueError::new_err(format!(
            "probes has {} users who are not enrolled, such as {name:?}",
            by_name.len()
        ))),
        None => Ok(Corpus { users }),
    }
}

pub fn convert_corpus(
    py: Python<'_>,
    corpus: Corpus,
    key_basis: Option<KeyBasis>,
) -> PyResult<Bound<'_, PyDict>> {
    let users = corpus.users.into_iter().map(|User { name, samples }| {
        let samples = samples.into_iter();
        let samples = samples.map(|sample| Sample::from_presses(sample.presses, key_basis));
        (name, Vec::from_iter(samples))
    });
    users.into_py_dict(py)
}
