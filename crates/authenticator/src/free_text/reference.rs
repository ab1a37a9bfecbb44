//! A user's templates for each keyboard, and the choice among them.

use fed_biometrics::Embedding;
use fed_keystrokes::Press;
use fed_model::{Model, Reference};
use serde::{Deserialize, Serialize};

use super::template_set::{TemplateSet, pool_sets};
use crate::keyboard::MAX_KEYBOARD_COUNT;
use crate::{Error, KeyboardName, Result};

/// About 30,000 keys for each keyboard.
const MAX_ENROLLED_WINDOW_COUNT: usize = 300;
/// About 1,000 keys, so that the enrolment keeps a share of the template.
const MAX_ADAPTED_WINDOW_COUNT: usize = 10;
/// A keyboard with fewer enrolled keys (effective ones) is scored with the other keyboards' too.
const MIN_OWN_KEY_COUNT: f32 = 180.0;

/// How typing entered a profile.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Enrolment,
    Adaptation,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FreeTextReference {
    /// The digest of the model that computed the templates.
    pub model: String,
    keyboards: Vec<Keyboard>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Keyboard {
    name: Option<KeyboardName>,
    /// Adaptation never changes it.
    enrolled: TemplateSet,
    adapted: TemplateSet,
}

impl FreeTextReference {
    pub fn new(model: String) -> Self {
        let keyboards = Vec::new();
        Self { model, keyboards }
    }

    /// The reference of format versions 1 and 2, which have one unnamed keyboard.
    pub fn from_windows(model: String, windows: Vec<Embedding>) -> Self {
        let keyboards = vec![Keyboard {
            enrolled: TemplateSet::from_windows(windows),
            ..Keyboard::default()
        }];
        Self { model, keyboards }
    }

    pub fn is_well_formed(&self) -> bool {
        let mut sets = self
            .keyboards
            .iter()
            .flat_map(|k| [&k.enrolled, &k.adapted]);
        // The digest is used as a directory name, so it must not be a path.
        !self.model.is_empty()
            && self.model.bytes().all(|byte| byte.is_ascii_hexdigit())
            && self.keyboards.len() <= MAX_KEYBOARD_COUNT
            && self.keyboards.iter().any(|k| !k.enrolled.is_empty())
            && sets.all(TemplateSet::is_well_formed)
    }

    pub fn list_keyboards(&self) -> impl Iterator<Item = &KeyboardName> {
        self.keyboards.iter().filter_map(|k| k.name.as_ref())
    }

    /// The effective count of the keyboard that has the most.
    pub fn count_enrolled_keys(&self) -> usize {
        let counts = self.keyboards.iter().map(|k| k.enrolled.count_keys());
        counts.fold(0.0, f32::max) as usize
    }

    /// Fails if `name` is new and the profile has the maximum number of keyboards.
    pub fn check_capacity(&self, name: Option<&KeyboardName>) -> Result<()> {
        if self.find_keyboard(name).is_none() && self.keyboards.len() >= MAX_KEYBOARD_COUNT {
            return Err(Error::TooManyKeyboards);
        }
        Ok(())
    }

    pub fn add_samples(
        &mut self,
        model: &Model,
        samples: &[Vec<Press>],
        name: Option<&KeyboardName>,
        source: Source,
    ) -> Result<()> {
        self.check_capacity(name)?;
        let index = self.find_keyboard(name).unwrap_or_else(|| {
            self.keyboards.push(Keyboard {
                name: name.cloned(),
                ..Keyboard::default()
            });
            self.keyboards.len() - 1
        });
        let keyboard = &mut self.keyboards[index];
        let (set, max_window_count) = match source {
            Source::Enrolment => (&mut keyboard.enrolled, MAX_ENROLLED_WINDOW_COUNT),
            Source::Adaptation => (&mut keyboard.adapted, MAX_ADAPTED_WINDOW_COUNT),
        };
        set.add_samples(model, samples, max_window_count)
    }

    /// The reference for typing on keyboard `name`, from the typing of `sources`.
    ///
    /// For an unknown or unnamed keyboard, all keyboards are pooled into one reference. The best of
    /// several scores would give an impostor several attempts.
    pub fn build_reference(
        &self,
        model: &Model,
        name: Option<&KeyboardName>,
        sources: &[Source],
    ) -> Result<Reference> {
        let index = name.and_then(|_| self.find_keyboard(name));
        let selected = index.map_or(&self.keyboards[..], |index| &self.keyboards[index..=index]);
        let has_own_enrolment = selected[0].enrolled.count_keys() >= MIN_OWN_KEY_COUNT;
        let list_sets = |source: &Source| match source {
            Source::Enrolment if has_own_enrolment => {
                selected.iter().map(|k| &k.enrolled).collect()
            }
            Source::Enrolment => self.keyboards.iter().map(|k| &k.enrolled).collect(),
            Source::Adaptation => selected.iter().map(|k| &k.adapted).collect(),
        };
        pool_sets(model, &Vec::from_iter(sources.iter().map(list_sets)))
    }

    fn find_keyboard(&self, name: Option<&KeyboardName>) -> Option<usize> {
        self.keyboards.iter().position(|k| k.name.as_ref() == name)
    }
}
