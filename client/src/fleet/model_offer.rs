//! Offers the fleet's model to the host, and not again too soon if the host keeps its own.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use fed_storage::AtomicWriter;
use tokio::task::spawn_blocking;

use super::cooldown::{Cooldown, DAY, MINUTE};
use super::host::{MemberHost, PublishedModel};
use super::model_sync::{ModelAnnouncement, ModelSync};
use super::settings::ResolvedIdentity;
use crate::errors::describe_error;

#[derive(Default)]
pub struct ModelOffers {
    last_offer: String,
    cooldown: Cooldown,
}

impl ModelOffers {
    /// Returns whether `host` has received `model` now.
    pub async fn offer_model(
        &mut self,
        model_sync: &ModelSync,
        identity: &ResolvedIdentity,
        host: &Arc<dyn MemberHost>,
        model: &Arc<ModelAnnouncement>,
    ) -> bool {
        let offer = format!("{} {}", model.digest, model.is_rollback);
        // On disk, because an agent starts a new member whenever its user is idle.
        let declined_path =
            (model_sync.state_directory).join(format!("{}.declined", identity.client));
        if (offer == self.last_offer && self.cooldown.is_active())
            || is_recently_declined(&declined_path, &offer)
        {
            return false;
        }
        self.last_offer.clone_from(&offer);
        let install = async {
            let published = PublishedModel {
                version: model.version,
                digest: model.digest.clone(),
                directory: model_sync.assemble_model(&identity.address, model).await?,
                is_rollback: model.is_rollback,
            };
            let host = host.clone();
            spawn_blocking(move || install_model(&*host, &published, &declined_path, &offer))
                .await?
        };
        let result = install.await.inspect_err(|error| {
            let (version, reason) = (model.version, describe_error(error));
            tracing::warn!(
                event = "model_not_installed",
                version,
                "cannot install model version {version}: {reason}"
            );
        });
        self.cooldown = Cooldown::start(if result.is_ok() { DAY } else { MINUTE });
        result.is_ok()
    }
}

fn install_model(
    host: &dyn MemberHost,
    model: &PublishedModel,
    declined_path: &Path,
    offer: &str,
) -> Result<()> {
    host.install_model(model)?;
    if host.get_model_digest().as_ref() == Some(&model.digest) {
        fs::remove_file(declined_path).ok();
        return Ok(());
    }
    Ok(AtomicWriter::new()
        .with_fsync(false)
        .write(declined_path, offer.as_bytes())?)
}

fn is_recently_declined(path: &Path, offer: &str) -> bool {
    let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
    age().is_some_and(|age| age < DAY)
        && fed_storage::read_text_bounded(path, 1024).is_ok_and(|text| text == offer)
}
