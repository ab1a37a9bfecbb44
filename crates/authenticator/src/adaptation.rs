//! Updates a profile from accepted typing.

use fed_biometrics::{is_usable, split_windows};
use fed_keystrokes::Sample;

use crate::free_text::Source;
use crate::profile::ReferenceData;
use crate::{Error, Far, Flaw, KeyboardName, Models, Profile, Result, Verdict, Verifier};

/// A window's minimum margin against the current templates, where 0 is the default threshold.
const MIN_CURRENT_MARGIN: f32 = 0.5;
/// And against the enrolled typing alone, so that no adaptation makes the next one easier to pass.
const MIN_ENROLMENT_MARGIN: f32 = 0.5;
/// The scores of shorter windows vary too much.
const MIN_USABLE_KEY_COUNT: usize = 50;

impl Profile {
    /// Fails if [`Profile::adapt`] cannot change this profile for `keyboard`, whatever the typing.
    pub fn check_adaptation(&self, keyboard: Option<&KeyboardName>) -> Result<()> {
        match &self.reference {
            ReferenceData::FreeText(reference) => reference.check_capacity(keyboard),
            ReferenceData::Phrase(_) if keyboard.is_some() => Err(Error::PhraseWithKeyboard),
            ReferenceData::Phrase(_) => Ok(()),
        }
    }

    /// If `sample` is accepted, adds those of its windows that score well above the threshold, also
    /// against the enrolled typing alone. Returns whether any was added; `sample` is then a replay.
    /// Within [`Profile::update`], it is safe under concurrency. For a fixed phrase, see
    /// [`Profile::apply_verdict`].
    pub fn adapt(
        &mut self,
        sample: &Sample,
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<bool> {
        self.check_adaptation(keyboard)?;
        let verifier = Verifier::for_keyboard(self.clone(), keyboard, models)?;
        let verdict = verifier.verify(sample, Far::default())?;
        self.apply_verdict(sample, &verdict, keyboard, models)
    }

    /// `sample` must be free text that is accepted at the default threshold.
    fn add_windows(
        &mut self,
        sample: &Sample,
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<bool> {
        let ReferenceData::FreeText(mut reference) = self.reference.clone() else {
            return Ok(false);
        };
        let verifier = Verifier::for_keyboard(self.clone(), keyboard, models)?;
        let (model, current) = verifier.get_free_text_comparator()?;
        let enrolment = reference.build_reference(model, keyboard, &[Source::Enrolment])?;
        let mut selected = Vec::new();
        for Sample { presses } in split_windows(&sample.presses) {
            let usable_count = presses.iter().filter(|press| is_usable(press)).count();
            if usable_count < MIN_USABLE_KEY_COUNT || Flaw::of(&presses).is_some() {
                continue;
            }
            let probe = model.encode_probe(&presses)?;
            if model.compare_probe(current, &probe)?.score.margin >= MIN_CURRENT_MARGIN
                && model.compare_probe(&enrolment, &probe)?.score.margin >= MIN_ENROLMENT_MARGIN
            {
                selected.push(presses);
            }
        }
        if selected.is_empty() {
            return Ok(false);
        }
        reference.add_samples(model, &selected, keyboard, Source::Adaptation)?;
        self.reference = ReferenceData::FreeText(reference);
        self.adapted_sketches.insert(&sample.presses);
        Ok(true)
    }

    /// As [`Profile::adapt`], after this profile gave `verdict` on `sample`. Nothing that was
    /// rejected is added.
    ///
    /// A fixed phrase adds each entry that is accepted, except while recent attempts are mostly
    /// rejected. So call this after rejections too, and store the profile whatever the result.
    pub fn apply_verdict(
        &mut self,
        sample: &Sample,
        verdict: &Verdict,
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<bool> {
        match &mut self.reference {
            ReferenceData::Phrase(_) if keyboard.is_some() => Err(Error::PhraseWithKeyboard),
            ReferenceData::Phrase(phrase) => Ok(phrase.record_attempt(&sample.presses, verdict)),
            ReferenceData::FreeText(_) => {
                let passes_default = verdict.score.is_ok_and(|s| Far::default().accepts(s));
                Ok(verdict.accepted
                    && passes_default
                    && self.add_windows(sample, keyboard, models)?)
            }
        }
    }
}
