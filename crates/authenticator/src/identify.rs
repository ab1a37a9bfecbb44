//! Open-set identification: compares one sample with many profiles.

use std::collections::HashMap;

use fed_keystrokes::{KeyBasis, Sample};

use crate::probe::Probe;
use crate::{Error, Far, Refusal, Result, Verdict, Verifier};

/// The result of [`identify`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Identity {
    /// The index of the identified user's verifier, or `None` if no enrolled user matches.
    pub who: Option<usize>,
    /// The score against the most likely profile, whether or not it was accepted.
    pub score: Result<f32, Refusal>,
}

/// Selects the verifier with the highest likelihood ratio, if [`Verifier::verify`] would accept
/// `sample` with it.
pub fn identify(verifiers: &[Verifier], sample: &Sample, far: Far) -> Result<Identity> {
    identify_with_basis(verifiers, sample, None, far)
}

/// As [`identify`], for a sample whose keys are named by `basis`.
pub fn identify_with_basis(
    verifiers: &[Verifier],
    sample: &Sample,
    basis: Option<KeyBasis>,
    far: Far,
) -> Result<Identity> {
    let samples = Vec::from_iter(verifiers.iter().map(|v| v.convert_keys(sample, basis)));
    // Profiles with the same key conversion share one probe, and so its embeddings.
    let mut probes = HashMap::new();
    let (mut best, mut replay) = (None::<(usize, Verdict, f32)>, None);
    for (index, (verifier, Sample { presses })) in verifiers.iter().zip(&samples).enumerate() {
        let probe = probes.entry(presses).or_insert_with(|| Probe::new(presses));
        let (verdict, ratio) = verifier.score_probe(probe, far)?;
        if best.is_none_or(|(_, _, best_ratio)| ratio.total_cmp(&best_ratio).is_gt()) {
            best = Some((index, verdict, ratio));
        }
        // A replay of one user must not be attributed to the next most similar user.
        replay = replay.or_else(|| match verdict.score {
            Err(Refusal::Replay) => Some(Refusal::Replay),
            _ if verdict.accepted => verifier.find_replay(presses),
            _ => None,
        });
    }
    let (index, verdict, _) = best.ok_or(Error::NoProfiles)?;
    let verdict = replay.map_or(verdict, Verdict::from_refusal);
    Ok(Identity {
        who: verdict.accepted.then_some(index),
        score: verdict.score,
    })
}
