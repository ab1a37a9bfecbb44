//! The API key and the storage key: from the environment, or generated into the data directory.

use std::env::{self, VarError};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use fed_database::DatabaseUrl;
use fed_shell::quote_word;
use fed_storage::StorageKey;

const API_KEY_VARIABLE: &str = "FED_API_KEY";
const STORAGE_KEY_VARIABLE: &str = "FED_STORAGE_KEY";
const MIN_EXPOSED_API_KEY_LENGTH: usize = 16;

/// The path of one of the service's files in the data directory.
pub fn get_service_path(file_name: &str) -> Result<PathBuf> {
    let data_directory = fed_storage::get_data_directory()?;
    Ok(data_directory.join("service").join(file_name))
}

/// `is_exposed` says that other machines can reach the service, and so can guess a short key.
pub fn load_api_key(is_exposed: bool) -> Result<String> {
    let key = match read_variable(API_KEY_VARIABLE)? {
        Some(key) => key,
        None => {
            let path = get_service_path("api-key")?;
            let key = fed_storage::read_or_create_secret(&path)
                .with_context(|| format!("cannot read or create {}", quote_word(&path)))?;
            tracing::info!(event = "api_key", "the API key is in {}", quote_word(&path));
            key
        }
    };
    let min_length = if is_exposed {
        MIN_EXPOSED_API_KEY_LENGTH
    } else {
        1
    };
    ensure!(
        key.len() >= min_length && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "the API key must have {min_length} or more printable ASCII characters, and no spaces; \
         set {API_KEY_VARIABLE} to the output of: openssl rand -hex 32"
    );
    Ok(key)
}

/// `is_in_use` says that the database is already encrypted, so that a new key would be of no use.
pub fn load_storage_key(url: &DatabaseUrl, is_in_use: bool) -> Result<StorageKey> {
    if let Some(secret) = read_variable(STORAGE_KEY_VARIABLE)? {
        return StorageKey::parse(&secret).context("FED_STORAGE_KEY is invalid");
    }
    ensure!(
        url.get_file().is_some(),
        "PostgreSQL needs {STORAGE_KEY_VARIABLE}, with the same value on every replica; generate \
         one with: openssl rand -hex 32"
    );
    let path = get_service_path("storage-key")?;
    ensure!(
        !is_in_use || path.exists(),
        "the database {url} is encrypted, and its storage key is missing; set \
         {STORAGE_KEY_VARIABLE}, or restore {}",
        quote_word(&path)
    );
    Ok(StorageKey::load_or_create(&path)?)
}

fn read_variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(value) => Ok(Some(value.trim().into())),
        Err(VarError::NotPresent) => Ok(None),
        // The error's own message would quote the secret.
        Err(VarError::NotUnicode(_)) => bail!("{name} is not valid Unicode"),
    }
}
