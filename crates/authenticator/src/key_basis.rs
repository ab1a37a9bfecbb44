//! Converts a sample's keys between physical positions and characters, to match a profile.

use fed_keystrokes::{KeyBasis, KeyConvention, LayoutConverter, Sample};

use crate::Profile;

impl Profile {
    /// Records that `samples`, the enrolled typing, name their keys by `basis`. A profile without
    /// this record converts no key. A phrase stores none, since its keys are secret.
    pub fn record_key_basis(&mut self, basis: KeyBasis, samples: &[Sample]) {
        let mut convention = KeyConvention::new(basis);
        convention.count_keys(
            samples
                .iter()
                .flat_map(|s| &s.presses)
                .map(|press| press.key),
        );
        self.key_convention = self.model().map(|_| convention);
    }

    /// Converts `samples`, which name their keys by `basis`, to the enrolled basis if it differs.
    pub fn convert_keys(&self, samples: &mut [Sample], basis: Option<KeyBasis>) {
        let Some(mut converter) = basis.and_then(|basis| self.create_converter(basis)) else {
            return;
        };
        for press in samples.iter().flat_map(|sample| &sample.presses) {
            converter.observe_key(press.key);
        }
        for press in samples.iter_mut().flat_map(|sample| &mut sample.presses) {
            press.key = converter.convert_key(press.key);
        }
    }

    /// `None` if keys of `basis` need no conversion.
    pub(crate) fn create_converter(&self, basis: KeyBasis) -> Option<LayoutConverter> {
        let convention = self.key_convention.as_ref().filter(|c| c.basis != basis);
        convention.cloned().map(LayoutConverter::new)
    }
}
