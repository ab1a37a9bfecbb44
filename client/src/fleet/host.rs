//! What a member needs of the program that it runs in.

use std::path::PathBuf;

use anyhow::Result;
use fed_keystrokes::Corpus;

/// Every method is called on a thread that may block.
pub trait MemberHost: Send + Sync + 'static {
    /// Whether the host is willing to train now. Called at every check-in, and so between tasks.
    fn is_available(&self) -> bool;

    /// The training and the held-out split, as from [`Corpus::split_by_time`]. Called once for each
    /// run; after an error, the member skips that run.
    fn load_samples(&self) -> Result<(Corpus, Corpus)>;

    /// The digest of the model in use, as from `Model::compute_digest`.
    fn get_model_digest(&self) -> Option<String>;

    /// Called when the fleet's model differs from [`Self::get_model_digest`]. If the host keeps its
    /// own, it is offered again after a day; after an error, after a minute.
    fn install_model(&self, model: &PublishedModel) -> Result<()>;
}

/// The fleet's current model.
#[derive(Clone, Debug)]
pub struct PublishedModel {
    pub version: u64,
    pub digest: String,
    /// For `Model::load`. The next version replaces it.
    pub directory: PathBuf,
    /// A rollback has withdrawn the host's model, so it should switch even to a worse one.
    pub is_rollback: bool,
}
