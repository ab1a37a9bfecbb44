//! The biometric reference of one enrolled user.

use fed_keystrokes::KeyConvention;
use serde::{Deserialize, Serialize};

use crate::fixed_text::FixedTextReference;
use crate::free_text::FreeTextReference;
use crate::probe::Probe;
use crate::replay::{ReplayHashes, Sketches};
use crate::{KeyboardName, Refusal};

/// One user's biometric reference: personal data, though it has no text and no key sequence.
#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    #[serde(rename = "habits")]
    pub(crate) reference: ReferenceData,
    #[serde(rename = "seen")]
    pub(crate) replay_hashes: ReplayHashes,
    /// Empty for a fixed phrase, and in format version 1.
    pub(crate) sketches: Sketches,
    /// Separate, so that adaptation does not evict the enrolment's. Absent before format version 3.
    pub(crate) adapted_sketches: Sketches,
    /// Absent in format version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key_convention: Option<KeyConvention>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReferenceData {
    FreeText(FreeTextReference),
    Phrase(FixedTextReference),
}

impl Profile {
    /// The digest of this profile's model. A fixed phrase has none.
    pub fn model(&self) -> Option<&str> {
        match &self.reference {
            ReferenceData::FreeText(reference) => Some(&reference.model),
            ReferenceData::Phrase(_) => None,
        }
    }

    /// Whether the profile has typing from `keyboard`.
    pub fn has_keyboard(&self, keyboard: &KeyboardName) -> bool {
        match &self.reference {
            ReferenceData::FreeText(reference) => reference.list_keyboards().any(|k| k == keyboard),
            ReferenceData::Phrase(_) => false,
        }
    }

    pub(crate) fn get_sketches(&self) -> [&Sketches; 2] {
        [&self.sketches, &self.adapted_sketches]
    }

    /// Returns the reason why `probe` can be neither accepted nor enrolled, if there is one.
    pub(crate) fn find_refusal(&self, probe: &Probe) -> Option<Refusal> {
        if self.replay_hashes.has_overlap(&probe.replay_hashes) {
            return Some(Refusal::Replay);
        }
        match &self.reference {
            ReferenceData::FreeText(_) => probe.quality_failure.map(Refusal::from),
            ReferenceData::Phrase(phrase) => phrase.find_refusal(probe.presses),
        }
    }

    pub(crate) fn is_well_formed(&self) -> bool {
        match &self.reference {
            ReferenceData::FreeText(reference) => reference.is_well_formed(),
            ReferenceData::Phrase(phrase) => phrase.is_well_formed(),
        }
    }
}
