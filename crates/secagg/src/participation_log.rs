//! A client's persistent defence against differencing: an update never enters two different
//! unmasked sums.
//!
//! A threshold of share holders can unmask an upload without its sender, and a client that crashed
//! does not know whether they did. So two rules apply to each step:
//!
//! 1. A holder reveals shares for one set of survivors only.
//! 2. A client uploads again only if any threshold of its new holders includes one of any
//!    threshold of its earlier holders.
//!
//! Two unmasked sums that contain the same update then have a holder in common, so by rule 1 they
//! are the same sum.

use std::collections::BTreeSet;
use std::io;

use fed_storage::Envelope;
use serde::{Deserialize, Serialize};

use crate::session::hash_strings;
use crate::{AuxiliarySum, Error, Result, SecAggSession, Step};

/// Without the checksum, a corrupted digit could silently disable a rule.
const ENVELOPE: Envelope = Envelope::new(1).with_checksum("ledger");
/// The limit on distinct cohorts for one step, so that a coordinator cannot grow the log without
/// bound.
const MAX_UPLOADS: usize = 32;

/// One client's record of one run. Only the latest round is kept, and earlier ones are rejected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ParticipationLog {
    round: u32,
    /// Empty until the client uploads for `round`.
    model: String,
    update: Entry,
    #[serde(rename = "closing")]
    first_auxiliary: Entry,
    #[serde(rename = "totals")]
    second_auxiliary: Entry,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    uploads: Vec<Holders>,
    /// The digest of the survivors' names. Empty until the client reveals.
    survivors: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Holders {
    names: BTreeSet<String>,
    threshold: usize,
}

impl Holders {
    fn from_session(session: &SecAggSession, client_index: usize) -> Self {
        let holders = session.graph.iter_holders(client_index);
        Self {
            names: holders
                .map(|client_index| session.clients[client_index].clone())
                .collect(),
            threshold: session.graph.get_threshold(),
        }
    }

    fn has_intersecting_quorums(&self, other: &Self) -> bool {
        let common = self.names.intersection(&other.names).count();
        let count_required_common =
            |side: &Self| side.threshold.saturating_sub(side.names.len() - common);
        count_required_common(self).saturating_add(count_required_common(other)) > common
    }
}

impl ParticipationLog {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ENVELOPE.decode(bytes).map_err(Error::CorruptLog)
    }

    /// The log after an upload in `session`, or an error if the upload violates a rule.
    pub(crate) fn with_upload(&self, session: &SecAggSession, client_index: usize) -> Result<Self> {
        let mut next = self.clone();
        let uploads = &mut next.get_entry_mut(session)?.uploads;
        let holders = Holders::from_session(session, client_index);
        if !uploads
            .iter()
            .all(|earlier| earlier.has_intersecting_quorums(&holders))
        {
            return Err(build_differencing_error(session, "with another cohort"));
        }
        if !uploads.contains(&holders) {
            uploads.push(holders);
        }
        if uploads.len() > MAX_UPLOADS {
            return Err(build_differencing_error(session, "with too many cohorts"));
        }
        Ok(next)
    }

    /// The log after revealing shares for `survivors`, or an error if that violates a rule.
    pub(crate) fn with_reveal(&self, session: &SecAggSession, survivors: &[bool]) -> Result<Self> {
        let digest = digest_survivors(session, survivors);
        let mut next = self.clone();
        if !set_once(&mut next.get_entry_mut(session)?.survivors, digest) {
            return Err(build_differencing_error(session, "with other survivors"));
        }
        Ok(next)
    }

    /// Replaces `self` by `next`, after `store` has persisted it.
    pub(crate) fn commit(
        &mut self,
        next: Self,
        store: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let bytes = ENVELOPE.encode(&next).expect("the log is serializable");
        store(&bytes).map_err(Error::Store)?;
        *self = next;
        Ok(())
    }

    fn get_entry_mut(&mut self, session: &SecAggSession) -> Result<&mut Entry> {
        match session.step {
            Step::Round(round) if round < self.round => {
                Err(build_differencing_error(session, "or in a later one"))
            }
            Step::Round(round) => {
                if round > self.round {
                    (self.round, self.model, self.update) =
                        (round, String::new(), Entry::default());
                }
                if !set_once(&mut self.model, encode_hex(session.model)) {
                    return Err(build_differencing_error(session, "with another model"));
                }
                Ok(&mut self.update)
            }
            // An auxiliary input may barely depend on the model, so another model is no new sum.
            Step::Auxiliary(AuxiliarySum::First) => Ok(&mut self.first_auxiliary),
            Step::Auxiliary(AuxiliarySum::Second) => Ok(&mut self.second_auxiliary),
        }
    }
}

/// Depends on the survivors' names alone, so it is comparable across runs.
pub(crate) fn digest_survivors(session: &SecAggSession, survivors: &[bool]) -> String {
    let names = session.select_names(survivors);
    encode_hex(hash_strings(&[0; 32], names.iter().map(String::as_str)))
}

/// Sets an empty `record` to `value`. Returns whether `record` equals `value`.
fn set_once(record: &mut String, value: String) -> bool {
    if record.is_empty() {
        record.clone_from(&value);
    }
    *record == value
}

fn encode_hex(digest: [u8; 32]) -> String {
    blake3::Hash::from(digest).to_string()
}

fn build_differencing_error(session: &SecAggSession, reason: &'static str) -> Error {
    Error::DifferencingRisk {
        step: session.step,
        reason,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_log_is_encoded_to_the_same_bytes() {
        let bytes = include_bytes!(
            "../../../tests/fixtures/v1/private/state/ledgers/848bc99514ea6106e78272b2f44195df/client-001.json"
        );
        let log = ParticipationLog::from_bytes(bytes).unwrap();
        assert_eq!(ENVELOPE.encode(&log).unwrap(), bytes);
    }
}
