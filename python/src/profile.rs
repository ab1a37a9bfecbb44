//! `Profile`: enrolment, verification and identification.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Result, anyhow, ensure};
use fed_access::{Enrolled, Far, KeyboardName, Models, Verifier};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMapping;

use crate::model::{Model, ModelSource};
use crate::sample::{Sample, extract_samples};
use crate::task::{Task, run_task};

/// The models of stored profiles, which `fed-client` uses too.
static MODEL_STORE: LazyLock<Result<Arc<Models>>> =
    LazyLock::new(|| open_model_store().map(Arc::new));

/// The result of `Profile.verify`. It is true if the sample was accepted.
#[pyclass(frozen, get_all, module = "keystroke_federation")]
pub struct Verdict {
    accepted: bool,
    /// The similarity to the enrolled user, or -inf with a `reason`. The default threshold is 0.
    score: f32,
    /// Why the sample has no score at any threshold, such as a replay.
    reason: Option<String>,
    /// The start and the end of a long sample's lowest segment, if that is below the threshold.
    mismatch: Option<(usize, usize)>,
    /// Whether the sample was added to the profile.
    adapted: bool,
}

#[pymethods]
impl Verdict {
    fn __bool__(&self) -> bool {
        self.accepted
    }

    fn __repr__(&self) -> String {
        let outcome = if self.accepted {
            "accepted"
        } else {
            "rejected"
        };
        match &self.reason {
            Some(reason) => format!("<Verdict {outcome}: {reason}>"),
            None => format!("<Verdict {outcome}, score {:.2}>", self.score),
        }
    }
}

/// One user's biometric reference: personal data, though it has no text. Threads may share it.
#[pyclass(frozen, module = "keystroke_federation")]
#[derive(Clone)]
pub struct Profile(Arc<SharedProfile>);

struct SharedProfile {
    /// For the templates of all keyboards. It is locked only to copy or to replace it.
    verifier: Mutex<Arc<Verifier>>,
    /// Held throughout a change, so that none is lost.
    update_lock: Mutex<()>,
    models: Arc<Models>,
    /// The profile's model, unless it is in the store already.
    model: Option<Model>,
}

#[pymethods]
impl Profile {
    /// Enrols one user on their samples, oldest first: 200 keys of free text or more, or 10 entries
    /// of one fixed phrase. Nothing is written until `save`.
    #[staticmethod]
    #[pyo3(signature = (samples, model = None, *, keyboard = None))]
    fn enroll(
        samples: &Bound<'_, PyAny>,
        model: Option<ModelSource>,
        keyboard: Option<&str>,
    ) -> PyResult<Self> {
        let (py, samples) = (samples.py(), extract_samples(samples)?);
        let keyboard = parse_keyboard(keyboard)?;
        run_task(py, Some("enrolling"), move |_| {
            let is_indexed = samples.iter().any(|sample| sample.is_indexed);
            let mut bases = samples.iter().filter_map(|sample| sample.key_basis);
            let key_basis = bases
                .next()
                .filter(|&first| bases.all(|basis| basis == first));
            let samples = Vec::from_iter(samples.into_iter().map(|sample| sample.inner));
            let is_phrase = is_indexed || fed_access::Profile::is_of_phrase(&samples);
            ensure!(
                !is_phrase || keyboard.is_none(),
                fed_access::Error::PhraseWithKeyboard
            );
            let model = (!is_phrase).then(|| ModelSource::load_or_pretrained(model));
            let model = model.transpose()?;
            let models = model
                .as_ref()
                .map_or_else(Arc::default, |m| m.models.clone());
            let (mut profile, enrolled) = match is_indexed {
                true => fed_access::Profile::enrol_phrase(&samples)?,
                false => {
                    fed_access::Profile::enrol_on_keyboard(&samples, keyboard.as_ref(), &models)?
                }
            };
            log_skipped_samples(&enrolled);
            if let Some(basis) = key_basis {
                profile.record_key_basis(basis, &samples);
            }
            Self::new(profile, models, model)
        })
    }

    /// Reads a profile that `save` or `fed-client enroll` wrote.
    ///
    /// `model` is needed only for a profile that another machine enrolled with a trained model.
    #[staticmethod]
    #[pyo3(signature = (path, model = None))]
    fn load(py: Python<'_>, path: PathBuf, model: Option<ModelSource>) -> PyResult<Self> {
        run_task(py, Some("loading"), move |_| {
            let profile = fed_access::Profile::load(&path)?;
            match (profile.model(), model) {
                (None, _) => Self::new(profile, Arc::default(), None),
                (Some(_), None) => {
                    let models = MODEL_STORE.as_ref().map_err(|error| anyhow!("{error:#}"))?;
                    Self::new(profile, models.clone(), None)
                }
                (Some(expected), source) => {
                    let model = ModelSource::load_or_pretrained(source)?;
                    ensure!(
                        model.digest == expected,
                        "model is {:.12}, but the profile was enrolled with model {expected:.12}",
                        model.digest
                    );
                    Self::new(profile, model.models.clone(), Some(model))
                }
            }
        })
    }

    /// Writes the profile atomically, readable by its owner alone, and a copy of its model into the
    /// data directory. `replace` permits overwriting a profile, and never another kind of file.
    #[pyo3(signature = (path, *, replace = false))]
    fn save(&self, py: Python<'_>, path: PathBuf, replace: bool) -> PyResult<()> {
        let this = self.clone();
        run_task(py, Some("saving"), move |task| {
            if let Some(Model { inner, digest, .. }) = &this.0.model {
                let store = open_model_store()?.with_model(inner.clone())?;
                store.store_copy(digest)?;
            }
            task.check_cancellation()?;
            let verifier = this.get_verifier(None)?;
            Ok(match replace {
                true => verifier.get_profile().replace(&path),
                false => verifier.get_profile().create(&path),
            }?)
        })
    }

    /// Tests whether the enrolled user typed `sample`, at the target false accept rate `far`.
    ///
    /// With `adapt`, accepted typing refreshes the profile; call `save` to keep that.
    #[pyo3(signature = (sample, *, far = 0.01, keyboard = None, adapt = false))]
    fn verify(
        &self,
        sample: &Bound<'_, Sample>,
        far: f64,
        keyboard: Option<&str>,
        adapt: bool,
    ) -> PyResult<Verdict> {
        let (py, sample, this) = (sample.py(), self.check_sample(sample.get())?, self.clone());
        let (far, keyboard) = (parse_far(far)?, parse_keyboard(keyboard)?);
        run_task(py, Some("verifying"), move |task| {
            let _lock = adapt.then(|| this.0.update_lock.lock());
            let verifier = this.get_verifier(keyboard.as_ref())?;
            let sample = verifier.convert_keys(&sample.inner, sample.key_basis);
            let verdict = verifier.verify(&sample, far)?;
            let adapted = adapt
                && this.change_profile(&task, |profile, models| {
                    profile.apply_verdict(&sample, &verdict, keyboard.as_ref(), models)
                })?;
            Ok(Verdict {
                accepted: verdict.accepted,
                score: verdict.score.unwrap_or(f32::NEG_INFINITY),
                reason: verdict.score.err().map(|reason| reason.to_string()),
                mismatch: verdict
                    .mismatch
                    .map(|range| (range.first_key - 1, range.last_key)),
                adapted,
            })
        })
    }

    /// Adds later typing of the same user, and returns how many samples were used.
    ///
    /// The typing must match the profile, unless `force` says that the user is authenticated.
    #[pyo3(signature = (samples, *, keyboard = None, force = false))]
    fn add(
        &self,
        samples: &Bound<'_, PyAny>,
        keyboard: Option<&str>,
        force: bool,
    ) -> PyResult<usize> {
        let (py, keyboard, this) = (samples.py(), parse_keyboard(keyboard)?, self.clone());
        let samples = extract_samples(samples)?;
        let samples = samples.iter().map(|sample| self.check_sample(sample));
        let samples = samples.collect::<PyResult<Vec<_>>>()?;
        run_task(py, Some("enrolling"), move |task| {
            let _lock = this.0.update_lock.lock();
            let key_basis = samples.iter().find_map(|sample| sample.key_basis);
            let mut samples = Vec::from_iter(samples.into_iter().map(|sample| sample.inner));
            let enrolled = this.change_profile(&task, |profile, models| {
                profile.convert_keys(&mut samples, key_basis);
                match force {
                    true => profile.force_add_on_keyboard(&samples, keyboard.as_ref(), models),
                    false => profile.add_on_keyboard(&samples, keyboard.as_ref(), models),
                }
            })?;
            log_skipped_samples(&enrolled);
            Ok(enrolled.samples)
        })
    }

    /// The digest of the profile's model, or None for a fixed phrase.
    #[getter]
    fn get_model_digest(&self) -> Option<String> {
        self.get_pooled_verifier()
            .get_profile()
            .model()
            .map(Into::into)
    }

    fn __repr__(&self) -> String {
        match self.get_model_digest() {
            Some(digest) => format!("<Profile of free text, with model {digest:.12}>"),
            None => "<Profile of a fixed phrase>".into(),
        }
    }
}

impl Profile {
    fn new(
        profile: fed_access::Profile,
        models: Arc<Models>,
        model: Option<Model>,
    ) -> Result<Self> {
        Ok(Self(Arc::new(SharedProfile {
            verifier: Mutex::new(Arc::new(Verifier::new(profile, &models)?)),
            update_lock: Mutex::default(),
            models,
            model,
        })))
    }

    fn get_pooled_verifier(&self) -> Arc<Verifier> {
        let verifier = self.0.verifier.lock();
        verifier.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn get_verifier(&self, keyboard: Option<&KeyboardName>) -> Result<Arc<Verifier>> {
        let pooled = self.get_pooled_verifier();
        if keyboard.is_none() {
            return Ok(pooled);
        }
        let profile = pooled.get_profile().clone();
        Ok(Verifier::for_keyboard(profile, keyboard, &self.0.models)?.into())
    }

    /// Returns a copy of `sample`, unless this profile cannot score its kind.
    fn check_sample(&self, sample: &Sample) -> PyResult<Sample> {
        if self.get_model_digest().is_some() {
            sample.get_free_text()?;
        }
        Ok(sample.clone())
    }

    /// The caller holds the update lock. After an error or a cancellation, nothing has changed.
    fn change_profile<T>(
        &self,
        task: &Task,
        change: impl FnOnce(&mut fed_access::Profile, &Models) -> fed_access::Result<T>,
    ) -> Result<T> {
        let mut profile = self.get_pooled_verifier().get_profile().clone();
        let output = change(&mut profile, &self.0.models)?;
        let verifier = Arc::new(Verifier::new(profile, &self.0.models)?);
        task.check_cancellation()?;
        *self
            .0
            .verifier
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = verifier;
        Ok(output)
    }
}

/// Returns the key in `profiles` of the user who typed `sample`, or None if nobody matches.
#[pyfunction]
#[pyo3(signature = (profiles, sample, *, far = 0.01))]
pub fn identify<'py>(
    profiles: &Bound<'py, PyMapping>,
    sample: &Bound<'_, Sample>,
    far: f64,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let (far, sample) = (parse_far(far)?, sample.get().clone());
    let mut items: Vec<(Bound<'py, PyAny>, Bound<'py, Profile>)> = profiles.items()?.extract()?;
    let mut verifiers = Vec::new();
    for (_, profile) in &items {
        profile.get().check_sample(&sample)?;
        verifiers.push(profile.get().get_pooled_verifier());
    }
    let identity = run_task(profiles.py(), Some("identifying"), move |_| {
        let verifiers = Vec::from_iter(verifiers.into_iter().map(Arc::unwrap_or_clone));
        Ok(fed_access::identify_with_basis(
            &verifiers,
            &sample.inner,
            sample.key_basis,
            far,
        )?)
    })?;
    Ok(identity.who.map(|index| items.swap_remove(index).0))
}

fn open_model_store() -> Result<Models> {
    Ok(Models::new(
        None,
        fed_storage::get_data_directory()?.join("models"),
    ))
}

fn log_skipped_samples(enrolled: &Enrolled) {
    if let Some(first_reason) = enrolled.skipped.first() {
        let skipped_count = enrolled.skipped.len();
        tracing::warn!(skipped_count, %first_reason, "samples were skipped");
    }
}

fn parse_far(rate: f64) -> PyResult<Far> {
    let far = rate.to_string().parse();
    far.map_err(|cause| PyValueError::new_err(format!("far is {rate}; {cause}")))
}

pub fn parse_keyboard(name: Option<&str>) -> PyResult<Option<KeyboardName>> {
    let keyboard = name.map(str::parse).transpose();
    keyboard.map_err(|cause| PyValueError::new_err(format!("keyboard: {cause}")))
}
