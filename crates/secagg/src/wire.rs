//! The serialization of the protocol's messages.
//!
//! | Message | Content |
//! |---|---|
//! | keys | a client's two public keys |
//! | peer keys | by client index: the public keys of each share holder |
//! | encrypted shares | by client index: an encrypted pair of shares, for or from that client |
//! | survivors | one bit for each client |
//! | revealed shares | by client index: one share of one of that client's secrets |

use std::collections::BTreeMap;

use crate::secret::PublicKeyPair;
use crate::{Error, Result};

const INDEX_LEN: usize = size_of::<u16>();

pub(crate) type RecordsByClient<const LEN: usize> = BTreeMap<usize, [u8; LEN]>;
pub(crate) type Keys = [u8; size_of::<PublicKeyPair>()];

pub(crate) fn split_public_keys(keys: &Keys) -> PublicKeyPair {
    let keys = keys.as_chunks().0;
    [keys[0], keys[1]]
}

pub(crate) fn encode_records<const LEN: usize>(records: RecordsByClient<LEN>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(records.len() * (INDEX_LEN + LEN));
    for (client_index, record) in records {
        bytes.extend((client_index as u16).to_le_bytes());
        bytes.extend(record);
    }
    bytes
}

/// Reads records with distinct indices that `is_allowed` accepts, which bounds what is allocated.
pub(crate) fn decode_records<const LEN: usize>(
    bytes: &[u8],
    what: &'static str,
    is_allowed: impl Fn(usize) -> bool,
) -> Result<RecordsByClient<LEN>> {
    let mut records = RecordsByClient::new();
    for entry in bytes.chunks(INDEX_LEN + LEN) {
        let (client_index, record) = entry.split_first_chunk().ok_or(Error::Malformed(what))?;
        let record = record.try_into().map_err(|_| Error::Malformed(what))?;
        let client_index = usize::from(u16::from_le_bytes(*client_index));
        if !is_allowed(client_index) || records.insert(client_index, record).is_some() {
            return Err(Error::Malformed(what));
        }
    }
    Ok(records)
}

pub(crate) fn encode_survivors(survivors: &[bool]) -> Vec<u8> {
    let pack_byte = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
    survivors.chunks(8).map(pack_byte).collect()
}

pub(crate) fn decode_survivors(bytes: &[u8], cohort: usize) -> Result<Vec<bool>> {
    if bytes.len() != cohort.div_ceil(8) {
        return Err(Error::Malformed("list of survivors"));
    }
    let is_survivor = |client_index: usize| bytes[client_index / 8] >> (client_index % 8) & 1 == 1;
    Ok((0..cohort).map(is_survivor).collect())
}
