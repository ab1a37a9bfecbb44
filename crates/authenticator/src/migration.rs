//! Moves a profile to another model, by rebuilding its templates from the user's typing.

use fed_keystrokes::{Corpus, Sample, User};
use fed_model::{Model, SecretKey};
use fed_training::ValidationSet;
use serde::Serialize;

use crate::free_text::{FreeTextReference, Source};
use crate::profile::ReferenceData;
use crate::{Error, Far, KeyboardName, Models, Profile, Result, RetainedTyping};

/// A migration needs half of the profile's enrolled keys, within these bounds. The lower one leaves
/// enough to enrol after a fifth is held out; templates gain little beyond the upper one.
const MIN_KEY_COUNT: usize = 400;
const SUFFICIENT_KEY_COUNT: usize = 1500;

/// One model's errors at the default threshold, on the user's latest typing and on synthetic
/// impostors of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ValidationErrors {
    pub false_accept_rate: f64,
    pub false_reject_rate: f64,
}

impl ValidationErrors {
    pub fn compute_half_total_error_rate(self) -> f64 {
        (self.false_accept_rate + self.false_reject_rate) / 2.0
    }

    fn measure_model(model: &Model, trials: &ValidationSet) -> Result<Self> {
        let margins = trials.compute_margins(model)?;
        let compute_rate = |margins: &[f32], is_accepted: bool| {
            let errors = margins.iter();
            let errors = errors.filter(|&&margin| Far::default().accepts(margin) == is_accepted);
            errors.count() as f64 / margins.len().max(1) as f64
        };
        Ok(Self {
            false_accept_rate: compute_rate(&margins.impostor, true),
            false_reject_rate: compute_rate(&margins.genuine, false),
        })
    }
}

/// The result of [`Profile::migrate`]. The profile changes only with `Switched`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Migration {
    /// The profile already has this model, or is of a fixed phrase and needs none.
    Unnecessary,
    TooLittleTyping {
        key_count: usize,
        required_key_count: usize,
    },
    /// The new model's half total error rate is higher.
    Rejected {
        current: ValidationErrors,
        candidate: ValidationErrors,
    },
    Switched {
        current: ValidationErrors,
        candidate: ValidationErrors,
        /// The keyboards without enough typing, whose templates are not in the new profile.
        dropped_keyboards: Vec<KeyboardName>,
    },
}

impl Profile {
    /// Rebuilds the templates from `typing` under the model that `models` enrols with, and switches
    /// to it if its validation is no worse than the current model's. The replay records are kept.
    pub fn migrate(&mut self, typing: &RetainedTyping, models: &Models) -> Result<Migration> {
        self.rebuild_templates(&list_samples(typing), models, false)
    }

    /// As [`Profile::migrate`], whatever the validation, for when the current model is withdrawn.
    pub fn force_migrate(&mut self, typing: &RetainedTyping, models: &Models) -> Result<Migration> {
        self.rebuild_templates(&list_samples(typing), models, true)
    }

    /// As [`Profile::migrate`], from each keyboard's samples, oldest first. The caller must know
    /// that the enrolled user typed them.
    pub fn migrate_with_samples(
        &mut self,
        keyboards: &[(Option<KeyboardName>, Vec<Sample>)],
        models: &Models,
    ) -> Result<Migration> {
        self.rebuild_templates(keyboards, models, false)
    }

    fn rebuild_templates(
        &mut self,
        keyboards: &[(Option<KeyboardName>, Vec<Sample>)],
        models: &Models,
        is_forced: bool,
    ) -> Result<Migration> {
        let ReferenceData::FreeText(reference) = &self.reference else {
            return Ok(Migration::Unnecessary);
        };
        let digest = models.get_enrolment_digest()?;
        if digest == reference.model {
            return Ok(Migration::Unnecessary);
        }
        let main_samples = keyboards.iter().map(|(_, samples)| &samples[..]);
        let main_samples = main_samples.max_by_key(|s| count_keys(s)).unwrap_or(&[]);
        let key_count = count_keys(main_samples);
        let required_key_count =
            (reference.count_enrolled_keys() / 2).clamp(MIN_KEY_COUNT, SUFFICIENT_KEY_COUNT);
        if key_count < required_key_count || main_samples.len() < 2 {
            return Ok(Migration::TooLittleTyping {
                key_count,
                required_key_count,
            });
        }

        let model = models.load_by_digest(&digest)?;
        let users = vec![User {
            name: String::new(),
            samples: main_samples.to_vec(),
        }];
        let (enrolment, held_out) = Corpus { users }.split_by_time();
        let trials = ValidationSet::new(&enrolment, &held_out, &SecretKey::from_corpus(&enrolment));
        let current_model = models.load_by_digest(&reference.model)?;
        let current = ValidationErrors::measure_model(&current_model, &trials)?;
        let candidate = ValidationErrors::measure_model(&model, &trials)?;
        let is_worse =
            candidate.compute_half_total_error_rate() > current.compute_half_total_error_rate();
        if is_worse && !is_forced {
            return Ok(Migration::Rejected { current, candidate });
        }

        let mut rebuilt = FreeTextReference::new(digest.clone());
        for (keyboard, samples) in keyboards {
            if count_keys(samples) >= Self::FEWEST_KEYS {
                let runs = Vec::from_iter(samples.iter().map(|sample| sample.presses.clone()));
                rebuilt.add_samples(&model, &runs, keyboard.as_ref(), Source::Enrolment)?;
            }
        }
        if !rebuilt.is_well_formed() {
            return Err(Error::Misfit);
        }
        let is_dropped = |name: &&KeyboardName| rebuilt.list_keyboards().all(|k| k != *name);
        let dropped_keyboards = reference.list_keyboards().filter(is_dropped);
        let dropped_keyboards = dropped_keyboards.cloned().collect();
        models.store_copy(&digest)?;
        self.reference = ReferenceData::FreeText(rebuilt);
        Ok(Migration::Switched {
            current,
            candidate,
            dropped_keyboards,
        })
    }
}

fn list_samples(typing: &RetainedTyping) -> Vec<(Option<KeyboardName>, Vec<Sample>)> {
    let keyboards = typing.list_keyboards().into_iter().map(|keyboard| {
        let samples = typing.list_keyboard_samples(keyboard.as_ref());
        (keyboard, samples)
    });
    keyboards.collect()
}

fn count_keys(samples: &[Sample]) -> usize {
    samples.iter().map(|sample| sample.presses.len()).sum()
}
