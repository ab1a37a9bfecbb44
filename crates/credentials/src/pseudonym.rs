//! The name of a client that has neither credentials nor a shard.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Result, private_file};

#[derive(Serialize, Deserialize)]
struct Salt {
    salt: [u8; 32],
}

/// A stable name for the typing at `canonical_path`. It is keyed by a salt in `data_directory`,
/// because a path often holds its user's name and is easy to guess.
pub fn derive_client_name(data_directory: &Path, canonical_path: &Path) -> Result<String> {
    let salt_path = data_directory.join("client-name-salt.json");
    let Salt { salt } =
        private_file::read_or_create_json(&salt_path, "a salt for client names", || {
            Ok(Salt {
                salt: rand::random(),
            })
        })?;
    let hash = blake3::keyed_hash(&salt, canonical_path.as_os_str().as_encoded_bytes());
    Ok(format!("client-{:.16}", hash.to_hex().as_str()))
}
