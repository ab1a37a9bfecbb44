//! A sample under test, with the features that all comparisons share.

use std::collections::HashMap;

use fed_biometrics::Flaw;
use fed_keystrokes::Press;
use fed_model::ProbeFeatures;

use crate::replay::ReplayHashes;

pub(crate) struct Probe<'a> {
    pub presses: &'a [Press],
    /// The result of the quality check for free text.
    pub quality_failure: Option<Flaw>,
    pub replay_hashes: ReplayHashes,
    /// By model digest.
    pub features: HashMap<Option<&'a str>, ProbeFeatures>,
}

impl<'a> Probe<'a> {
    pub fn new(presses: &'a [Press]) -> Self {
        Self {
            presses,
            quality_failure: Flaw::of(presses),
            replay_hashes: ReplayHashes::from_presses(presses),
            features: HashMap::new(),
        }
    }
}
