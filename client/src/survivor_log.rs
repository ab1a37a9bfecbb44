//! The part of a client's participation log that spans runs: the one set of survivors of each noise scope.
//!
//! Clients repeat their noise when a scope repeats. Two sums of one scope over different survivors
//! would therefore differ by a client's contribution with almost no noise.

use std::io;

use fed_federation::{ClientId, Digest};

use crate::ledger::Ledger;

const VERSION: u32 = 1;

/// Durably binds `scope` to the digest `survivors`. Returns false if its record has any other content.
pub fn bind_survivors(
    ledger: &dyn Ledger,
    client: &ClientId,
    scope: Digest,
    survivors: &str,
) -> io::Result<bool> {
    // No run id starts with a dot, so no run's key collides with this one.
    let key = format!(".survivors/{client}/{}", scope.to_hex());
    let record = format!("{VERSION} {survivors}\n").into_bytes();
    Ok(ledger.swap_record(&key, None, &record)? || ledger.read_record(&key)? == Some(record))
}
