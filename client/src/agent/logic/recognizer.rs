//! The user's profile and stored typing: watches with them, and learns from trusted typing.

use std::time::Duration;

use anyhow::{Result, ensure};
use fed_access::{
    Decision, KeyboardName, Models, Profile, RetainedTyping, RetentionLimits, Verifier, Watch,
};
use fed_keystrokes::{Direction, KeyBasis, Sample};

use super::messages::KeyInput;

/// Another keyboard's templates are selected after this many consecutive presses on it, so that
/// alternating devices do not rebuild the reference at each key.
const SWITCH_PRESS_COUNT: usize = 5;

pub struct Recognizer {
    models: Models,
    /// One test spans all keyboards, so that changing the keyboard does not reset it.
    watch: Option<Watch>,
    typing: RetainedTyping,
    keyboard: Option<KeyboardName>,
    /// The keyboard of the latest presses, if it is not `keyboard`, and their count.
    next_keyboard: Option<(Option<KeyboardName>, usize)>,
    basis: Option<KeyBasis>,
    /// It is learned only when another trusted sample follows it without a lock.
    pending_sample: Option<Sample>,
    has_unsaved_changes: bool,
}

impl Recognizer {
    pub fn new(profile: Option<Profile>, typing: RetainedTyping, models: Models) -> Result<Self> {
        let verifier = profile.map(|profile| Verifier::new(profile, &models));
        Ok(Self {
            watch: verifier.transpose()?.map(Watch::new).transpose()?,
            models,
            typing,
            keyboard: None,
            next_keyboard: None,
            basis: None,
            pending_sample: None,
            has_unsaved_changes: false,
        })
    }

    pub fn get_profile(&self) -> Option<&Profile> {
        self.watch.as_ref().map(Watch::get_profile)
    }

    pub fn get_typing(&self) -> &RetainedTyping {
        &self.typing
    }

    pub fn replace_typing(&mut self, typing: RetainedTyping) {
        self.typing = typing;
    }

    /// Continues with a migrated `profile`. Dropping the previous `models` frees its model.
    pub fn replace_profile(&mut self, profile: Profile, models: Models) -> Result<()> {
        let verifier = Verifier::for_keyboard(profile, self.keyboard.as_ref(), &models)?;
        self.models = models;
        self.has_unsaved_changes = true;
        self.install_verifier(verifier)
    }

    /// Whether the profile or the typing has changed since the last call.
    pub fn take_changes(&mut self) -> bool {
        std::mem::take(&mut self.has_unsaved_changes)
    }

    /// A source that names no keyboard uses the templates of all.
    pub(super) fn is_enrolled(&self, keyboard: Option<&KeyboardName>) -> bool {
        (self.get_profile()).is_some_and(|profile| keyboard.is_none_or(|k| profile.has_keyboard(k)))
    }

    pub(super) fn get_unknown_keyboard(&self) -> Option<&KeyboardName> {
        let keyboard = self.keyboard.as_ref();
        keyboard.filter(|_| self.watch.is_some() && !self.is_enrolled(keyboard))
    }

    pub(super) fn record_basis(&mut self, basis: Option<KeyBasis>) {
        self.basis = basis.or(self.basis);
    }

    pub(super) fn score_key(&mut self, key: &KeyInput) -> Result<Vec<Decision>> {
        if key.event.direction == Direction::Down {
            self.select_keyboard(&key.keyboard)?;
        }
        let Some(watch) = &mut self.watch else {
            return Ok(Vec::new());
        };
        if let Some(basis) = self.basis {
            watch.set_key_basis(basis);
        }
        Ok(watch.event(key.event)?)
    }

    /// An unknown keyboard teaches nothing: adding it needs authentication.
    pub(super) fn learn_trusted_typing(&mut self, now: Duration) -> Result<()> {
        let sample = self.watch.as_mut().and_then(Watch::take_trusted_sample);
        let keyboard = self.keyboard.clone();
        let sample = sample.filter(|_| self.is_enrolled(keyboard.as_ref()));
        let Some(sample) = sample.and_then(|sample| self.pending_sample.replace(sample)) else {
            return Ok(());
        };
        self.retain_sample(&sample, keyboard.as_ref(), now);
        let profile = self.get_profile();
        let profile = profile.filter(|p| p.check_adaptation(keyboard.as_ref()).is_ok());
        if let Some(mut profile) = profile.cloned()
            && profile.adapt(&sample, keyboard.as_ref(), &self.models)?
        {
            self.install_profile(profile)?;
        }
        Ok(())
    }

    pub(super) fn add_enrolment_sample(
        &mut self,
        mut sample: Sample,
        keyboard: Option<&KeyboardName>,
        now: Duration,
    ) {
        if let Some(profile) = self.get_profile() {
            profile.convert_keys(std::slice::from_mut(&mut sample), self.basis);
        }
        self.retain_sample(&sample, keyboard, now);
    }

    /// Builds the templates of `keyboard` from its stored typing.
    pub(super) fn enrol_keyboard(&mut self, keyboard: Option<&KeyboardName>) -> Result<()> {
        let samples = self.typing.list_keyboard_samples(keyboard);
        ensure!(
            !Profile::is_of_phrase(&samples),
            "the typing repeats one phrase, and the agent needs free text"
        );
        let profile = match self.get_profile().cloned() {
            Some(mut profile) => {
                profile.force_add_on_keyboard(&samples, keyboard, &self.models)?;
                profile
            }
            None => {
                let (mut profile, _) =
                    Profile::enrol_on_keyboard(&samples, keyboard, &self.models)?;
                if let Some(basis) = self.basis {
                    profile.record_key_basis(basis, &samples);
                }
                profile
            }
        };
        self.keyboard = keyboard.cloned();
        self.install_profile(profile)?;
        self.reset_watch();
        Ok(())
    }

    pub(super) fn discard_keyboard_typing(&mut self, keyboard: Option<&KeyboardName>) {
        self.typing.remove_keyboard(keyboard);
        self.has_unsaved_changes = true;
    }

    pub(super) fn remove_expired_typing(&mut self, now: Duration) {
        let limits = RetentionLimits::default();
        self.has_unsaved_changes |= self.typing.apply_limits(now.as_secs(), limits);
    }

    pub(super) fn flush_events(&mut self) -> Result<Vec<Decision>> {
        Ok(self.watch.as_mut().map_or(Ok(Vec::new()), Watch::flush)?)
    }

    pub(super) fn handle_invalid_event(&mut self) -> Option<Decision> {
        self.watch.as_mut()?.handle_invalid_event()
    }

    pub(super) fn expire_trust(&mut self) -> Option<Decision> {
        let watch = self.watch.as_mut()?;
        watch.handle_timeout(watch.get_deadline()?)
    }

    /// Also drops the typing that has not been learned yet.
    pub(super) fn reset_watch(&mut self) -> Option<Decision> {
        self.pending_sample = None;
        self.watch.as_mut().map(Watch::reset)
    }

    fn retain_sample(&mut self, sample: &Sample, keyboard: Option<&KeyboardName>, now: Duration) {
        let limits = RetentionLimits::default();
        (self.typing).add_sample(sample, keyboard, now.as_secs(), limits);
        self.has_unsaved_changes = true;
    }

    fn select_keyboard(&mut self, keyboard: &Option<KeyboardName>) -> Result<()> {
        let previous = self.next_keyboard.take();
        if *keyboard == self.keyboard {
            return Ok(());
        }
        let previous = previous.filter(|(name, _)| name == keyboard);
        let press_count = previous.map_or(0, |(_, count)| count) + 1;
        if press_count < SWITCH_PRESS_COUNT {
            self.next_keyboard = Some((keyboard.clone(), press_count));
            return Ok(());
        }
        self.keyboard = keyboard.clone();
        self.pending_sample = None;
        let Some(watch) = &mut self.watch else {
            return Ok(());
        };
        watch.discard_trusted_typing();
        let profile = watch.get_profile().clone();
        self.install_profile(profile)
    }

    fn install_profile(&mut self, profile: Profile) -> Result<()> {
        let verifier = Verifier::for_keyboard(profile, self.keyboard.as_ref(), &self.models)?;
        self.install_verifier(verifier)
    }

    fn install_verifier(&mut self, verifier: Verifier) -> Result<()> {
        match &mut self.watch {
            Some(watch) => watch.replace_verifier(verifier)?,
            None => self.watch = Some(Watch::new(verifier)?),
        }
        Ok(())
    }
}
