//! Creates a profile from samples, and adds samples to it.

use std::ops::RangeInclusive;

use fed_biometrics::is_usable;
use fed_keystrokes::{Press, Sample};

use crate::fixed_text::{FixedTextReference, MIN_ENTRY_COUNT, PHRASE_LENGTHS, list_segmentations};
use crate::free_text::{FreeTextReference, Source};
use crate::probe::Probe;
use crate::profile::ReferenceData;
use crate::replay::{ReplayHashes, Sketches};
use crate::{Error, Flaw, KeyboardName, Models, Profile, Refusal, Result, Verifier};

/// The counts of used and skipped samples in [`Profile::enrol`] or [`Profile::add`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Enrolled {
    /// Samples, or entries of a phrase, that were used.
    pub samples: usize,
    /// Their usable keys.
    pub keys: usize,
    /// The reason for each skipped sample.
    pub skipped: Vec<Refusal>,
}

impl Enrolled {
    /// Returns the first device fault, or else the first reason.
    fn find_main_refusal(&self) -> Option<Refusal> {
        let device_fault = self.skipped.iter().find(|r| r.is_device_fault());
        device_fault.or(self.skipped.first()).copied()
    }
}

impl Profile {
    /// The minimum number of usable keys in a free-text enrolment.
    pub const FEWEST_KEYS: usize = 200;
    /// The minimum number of usable entries in the enrolment of a fixed phrase.
    pub const MIN_ENTRY_COUNT: usize = MIN_ENTRY_COUNT;
    /// The key counts that a fixed phrase may have.
    pub const PHRASE_LENGTHS: RangeInclusive<usize> = PHRASE_LENGTHS;

    /// Enrols one user on their samples, oldest first.
    ///
    /// If most samples (or most lines, each ended by Enter) are the same keys, the profile is of
    /// that fixed phrase, and needs no model.
    pub fn enrol(samples: &[Sample], models: &Models) -> Result<(Profile, Enrolled)> {
        Self::enrol_on_keyboard(samples, None, models)
    }

    /// As [`Profile::enrol`], for typing on `keyboard`. Only free text can have a named one.
    pub fn enrol_on_keyboard(
        samples: &[Sample],
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<(Profile, Enrolled)> {
        let reference = match FixedTextReference::detect_phrase(samples) {
            Some(phrase) => ReferenceData::Phrase(phrase),
            None => ReferenceData::FreeText(FreeTextReference::new(models.get_enrolment_digest()?)),
        };
        Self::enrol_reference(reference, samples, keyboard, models)
    }

    /// Enrols the most common phrase among `entries`, and never free text.
    pub fn enrol_phrase(entries: &[Sample]) -> Result<(Profile, Enrolled)> {
        let [whole, _] = list_segmentations(entries);
        let Some((phrase, _)) = FixedTextReference::from_most_common(&whole) else {
            let skipped = whole.first().map(|entry| {
                Flaw::needing(entry, *PHRASE_LENGTHS.start())
                    .map_or(Refusal::OtherPhrase, Refusal::from)
            });
            return Err(Error::TooFewEntries {
                entries: 0,
                needed: MIN_ENTRY_COUNT,
                skipped,
            });
        };
        let reference = ReferenceData::Phrase(phrase);
        Self::enrol_reference(reference, entries, None, &Models::default())
    }

    fn enrol_reference(
        reference: ReferenceData,
        samples: &[Sample],
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<(Profile, Enrolled)> {
        let mut profile = Profile {
            reference,
            replay_hashes: ReplayHashes::default(),
            sketches: Sketches::default(),
            adapted_sketches: Sketches::default(),
            key_convention: None,
        };
        let (enrolled, accepted) = profile.select_samples(samples);
        profile.extend_reference(&accepted, keyboard, models)?;
        let skipped = enrolled.find_main_refusal();
        match profile.model() {
            None if enrolled.samples < MIN_ENTRY_COUNT => Err(Error::TooFewEntries {
                entries: enrolled.samples,
                needed: MIN_ENTRY_COUNT,
                skipped,
            }),
            Some(_) if enrolled.keys < Self::FEWEST_KEYS => Err(Error::TooLittleTyping {
                keys: enrolled.keys,
                needed: Self::FEWEST_KEYS,
                skipped,
            }),
            None => Ok((profile, enrolled)),
            Some(digest) => models.store_copy(digest).map(|()| (profile, enrolled)),
        }
    }

    /// Whether [`Profile::enrol`] treats `samples` as entries of a fixed phrase.
    pub fn is_of_phrase(samples: &[Sample]) -> bool {
        FixedTextReference::detect_phrase(samples).is_some()
    }

    /// Adds later typing of the same user, with the model that the profile names. The result is
    /// [`Error::Mismatch`] unless that typing matches the profile. After an error the profile is
    /// unchanged.
    pub fn add(&mut self, samples: &[Sample], models: &Models) -> Result<Enrolled> {
        self.add_on_keyboard(samples, None, models)
    }

    /// As [`Profile::add`], for typing on `keyboard`. Typing on a new keyboard must match the
    /// templates of the others.
    pub fn add_on_keyboard(
        &mut self,
        samples: &[Sample],
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<Enrolled> {
        let verifier = Verifier::for_keyboard(self.clone(), keyboard, models)?;
        self.add_checked(samples, keyboard, models, |new| {
            verifier.check_addition(new)
        })
    }

    /// As [`Profile::add`], without verifying `samples`. The caller must have authenticated the user.
    pub fn force_add(&mut self, samples: &[Sample], models: &Models) -> Result<Enrolled> {
        self.force_add_on_keyboard(samples, None, models)
    }

    /// As [`Profile::force_add`], for typing on `keyboard`.
    pub fn force_add_on_keyboard(
        &mut self,
        samples: &[Sample],
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<Enrolled> {
        self.add_checked(samples, keyboard, models, |_| Ok(()))
    }

    fn add_checked(
        &mut self,
        samples: &[Sample],
        keyboard: Option<&KeyboardName>,
        models: &Models,
        check: impl FnOnce(&[Vec<Press>]) -> Result<()>,
    ) -> Result<Enrolled> {
        let mut updated = self.clone();
        let (enrolled, accepted) = updated.select_samples(samples);
        if accepted.is_empty() {
            let skipped = enrolled.find_main_refusal();
            return Err(Error::NothingNew { skipped });
        }
        check(&accepted)?;
        updated.extend_reference(&accepted, keyboard, models)?;
        if let Some(digest) = updated.model() {
            models.store_copy(digest)?;
        }
        *self = updated;
        Ok(enrolled)
    }

    /// Returns the samples or entries that can be enrolled, and records their replay hashes.
    fn select_samples(&mut self, samples: &[Sample]) -> (Enrolled, Vec<Vec<Press>>) {
        let mut enrolled = Enrolled::default();
        let mut accepted = Vec::new();
        for presses in self.split_samples(samples) {
            if let Some(refusal) = self.find_refusal(&Probe::new(&presses)) {
                enrolled.skipped.push(refusal);
                continue;
            }
            self.replay_hashes.insert(&presses);
            enrolled.samples += 1;
            enrolled.keys += presses.iter().filter(|press| is_usable(press)).count();
            accepted.push(presses);
        }
        (enrolled, accepted)
    }

    fn extend_reference(
        &mut self,
        samples: &[Vec<Press>],
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<()> {
        match &mut self.reference {
            ReferenceData::Phrase(_) if keyboard.is_some() => {
                return Err(Error::PhraseWithKeyboard);
            }
            ReferenceData::Phrase(phrase) => {
                samples.iter().for_each(|entry| phrase.enrol_entry(entry))
            }
            ReferenceData::FreeText(reference) => {
                samples.iter().for_each(|s| self.sketches.insert(s));
                let model = models.load_by_digest(&reference.model)?;
                reference.add_samples(&model, samples, keyboard, Source::Enrolment)?;
            }
        }
        Ok(())
    }

    /// Returns the samples unchanged, or their lines if more of those are entries of the phrase.
    fn split_samples(&self, samples: &[Sample]) -> Vec<Vec<Press>> {
        let [whole, lines] = list_segmentations(samples);
        let ReferenceData::Phrase(phrase) = &self.reference else {
            return whole;
        };
        let count_entries = |pieces: &Vec<Vec<Press>>| {
            let is_entry = |piece: &&Vec<Press>| phrase.find_refusal(piece).is_none();
            pieces.iter().filter(is_entry).count()
        };
        std::cmp::max_by_key(lines, whole, count_entries)
    }
}
