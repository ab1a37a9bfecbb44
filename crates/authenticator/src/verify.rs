//! Verification: compares one sample with one profile.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use fed_biometrics::DEFAULT_ALLOWANCE;
use fed_keystrokes::{KeyBasis, Press, Sample};
use fed_model::{Comparison, Model, Reference};

use crate::fixed_text::FixedTextTemplate;
use crate::free_text::Source;
use crate::probe::Probe;
use crate::profile::ReferenceData;
use crate::replay::ReplayDetector;
use crate::{Error, Far, KeyboardName, Models, Profile, Refusal, Result, Verdict};

/// How many consecutive entries of a phrase make one segment.
const SEGMENT_ENTRY_COUNT: usize = 5;

/// A profile with its model, ready to verify samples.
#[derive(Clone)]
pub struct Verifier {
    profile: Profile,
    comparator: Comparator,
}

#[derive(Clone)]
enum Comparator {
    FreeText(Model, Arc<Reference>),
    Phrase(FixedTextTemplate),
}

impl Verifier {
    /// Fails unless `models` has the model whose digest `profile` stores.
    pub fn new(profile: Profile, models: &Models) -> Result<Verifier> {
        Self::for_keyboard(profile, None, models)
    }

    /// As [`Verifier::new`], for typing on `keyboard`. If that is `None` or not in the profile,
    /// the templates of all keyboards are pooled.
    pub fn for_keyboard(
        profile: Profile,
        keyboard: Option<&KeyboardName>,
        models: &Models,
    ) -> Result<Verifier> {
        let comparator = match &profile.reference {
            ReferenceData::Phrase(_) if keyboard.is_some() => {
                return Err(Error::PhraseWithKeyboard);
            }
            ReferenceData::Phrase(phrase) => Comparator::Phrase(phrase.fit_template()),
            ReferenceData::FreeText(stored) => {
                let model = models.load_by_digest(&stored.model)?;
                let sources = [Source::Enrolment, Source::Adaptation];
                let reference = stored.build_reference(&model, keyboard, &sources)?;
                Comparator::FreeText(model, reference.into())
            }
        };
        Ok(Verifier {
            profile,
            comparator,
        })
    }

    /// Tests whether the enrolled user typed all of `sample`.
    pub fn verify(&self, sample: &Sample, far: Far) -> Result<Verdict> {
        let (verdict, _) = self.score_probe(&mut Probe::new(&sample.presses), far)?;
        let replay = verdict
            .score
            .ok()
            .and_then(|_| self.find_replay(&sample.presses));
        Ok(replay.map_or(verdict, Verdict::from_refusal))
    }

    /// [`Verifier::verify`] with each of `verifiers`, which share embeddings. An inexact
    /// replay that its score already rejects is not reported as a replay.
    pub fn verify_each(verifiers: &[Verifier], sample: &Sample, far: Far) -> Result<Vec<Verdict>> {
        let mut probe = Probe::new(&sample.presses);
        let verdicts = verifiers.iter().map(|verifier| {
            let (verdict, _) = verifier.score_probe(&mut probe, far)?;
            let replay = verdict
                .accepted
                .then(|| verifier.find_replay(&sample.presses));
            Ok(replay.flatten().map_or(verdict, Verdict::from_refusal))
        });
        verdicts.collect()
    }

    /// Fails unless `samples`, concatenated, are accepted at the default threshold.
    pub(crate) fn check_addition(&self, samples: &[Vec<Press>]) -> Result<()> {
        let verdict = match &self.comparator {
            Comparator::FreeText(..) => {
                let presses = samples.concat();
                self.verify(&Sample { presses }, Far::default())?
            }
            Comparator::Phrase(template) => verify_entries(template, samples),
        };
        match verdict.score {
            _ if verdict.accepted => Ok(()),
            Ok(score) => Err(Error::Mismatch {
                score,
                range: verdict.mismatch,
            }),
            Err(refusal) => Err(Error::NothingNew {
                skipped: Some(refusal),
            }),
        }
    }

    /// `sample`, whose keys are named by `basis`, after [`Profile::convert_keys`].
    pub fn convert_keys(&self, sample: &Sample, basis: Option<KeyBasis>) -> Sample {
        let mut sample = sample.clone();
        (self.profile).convert_keys(std::slice::from_mut(&mut sample), basis);
        sample
    }

    pub fn get_profile(&self) -> &Profile {
        &self.profile
    }

    pub(crate) fn get_free_text_comparator(&self) -> Result<(&Model, &Reference)> {
        match &self.comparator {
            Comparator::FreeText(model, reference) => Ok((model, reference)),
            Comparator::Phrase(_) => Err(Error::WatchingPhrase),
        }
    }

    /// Scores a short run of presses, unless it fails the quality check or is an exact replay.
    pub(crate) fn score_window(&self, presses: &[Press]) -> Result<Result<Comparison, Refusal>> {
        match self.profile.find_refusal(&Probe::new(presses)) {
            Some(refusal) => Ok(Err(refusal)),
            None => self.score_unchecked(presses).map(Ok),
        }
    }

    pub(crate) fn score_unchecked(&self, presses: &[Press]) -> Result<Comparison> {
        let (model, reference) = self.get_free_text_comparator()?;
        Ok(model.compare_probe(reference, &model.encode_probe(presses)?)?)
    }

    pub(crate) fn find_replay(&self, presses: &[Press]) -> Option<Refusal> {
        match &self.profile.reference {
            ReferenceData::Phrase(phrase) => {
                let is_entry = phrase.find_refusal(presses).is_none();
                (is_entry && phrase.is_replay(presses)).then_some(Refusal::Replay)
            }
            ReferenceData::FreeText(_) => {
                ReplayDetector::default().scan_presses(presses, self.profile.get_sketches())
            }
        }
    }

    /// Returns the verdict before the search for inexact replays, and the log likelihood ratio.
    pub(crate) fn score_probe<'a>(
        &'a self,
        probe: &mut Probe<'a>,
        far: Far,
    ) -> Result<(Verdict, f32)> {
        if let Some(refusal) = self.profile.find_refusal(probe) {
            return Ok((Verdict::from_refusal(refusal), f32::NEG_INFINITY));
        }
        let (model, reference) = match &self.comparator {
            Comparator::FreeText(model, reference) => (model, reference),
            Comparator::Phrase(template) => {
                let score = template.score_entry(probe.presses);
                return Ok((Verdict::from_margins(score.margin, [], far), score.ratio));
            }
        };
        let features = match probe.features.entry(self.profile.model()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(model.encode_probe(probe.presses)?),
        };
        let comparison = model.compare_probe(reference, features)?;
        let score = comparison.score;
        let verdict = Verdict::from_margins(score.margin, comparison.segment_margins, far);
        Ok((verdict, score.ratio))
    }
}

/// Verifies several entries of a phrase as one long sample.
fn verify_entries(template: &FixedTextTemplate, entries: &[Vec<Press>]) -> Verdict {
    let margins: Vec<f32> = entries
        .iter()
        .map(|e| template.score_entry(e).margin)
        .collect();
    let compute_mean = |margins: &[f32]| margins.iter().sum::<f32>() / margins.len() as f32;
    let entry_length = entries[0].len();
    let segments = margins.windows(SEGMENT_ENTRY_COUNT).enumerate();
    let segments = segments.map(|(index, run)| {
        let range = index * entry_length..(index + run.len()) * entry_length;
        (range, compute_mean(run) + DEFAULT_ALLOWANCE)
    });
    Verdict::from_margins(compute_mean(&margins), segments, Far::default())
}
