//! The key of the stored typing, in the Secret Service (GNOME Keyring, KWallet).

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use secret_service::{EncryptionType, SecretService};
use tokio::time::timeout;

const LABEL: &str = "Keystroke agent: the key of the stored typing";
const KEYRING_TIMEOUT: Duration = Duration::from_secs(5);

/// Fails if the default collection is locked: a background process does not ask for its password.
pub async fn load_or_create_secret(directory: &Path) -> Result<String> {
    let directory = directory.to_string_lossy();
    let load = async {
        let service = SecretService::connect(EncryptionType::Dh).await?;
        let collection = service.get_default_collection().await?;
        collection.ensure_unlocked().await?;
        let attributes = build_attributes(&directory);
        if let Some(item) = collection.search_items(attributes.clone()).await?.first() {
            let secret = String::from_utf8(item.get_secret().await?).ok();
            return secret.context("the key in the keyring is not text");
        }
        let secret = fed_storage::generate_secret();
        (collection.create_item(LABEL, attributes, secret.as_bytes(), true, "text/plain")).await?;
        Ok(secret)
    };
    (timeout(KEYRING_TIMEOUT, load).await).context("the keyring does not answer")?
}

pub async fn delete_secret(directory: &Path) -> Result<()> {
    let directory = directory.to_string_lossy();
    let delete = async {
        let service = SecretService::connect(EncryptionType::Dh).await?;
        let items = service.search_items(build_attributes(&directory)).await?;
        for item in &items.unlocked {
            item.delete().await?;
        }
        Ok(())
    };
    (timeout(KEYRING_TIMEOUT, delete).await).context("the keyring does not answer")?
}

fn build_attributes(directory: &str) -> HashMap<&str, &str> {
    HashMap::from([("application", "keystroke-agent"), ("directory", directory)])
}
