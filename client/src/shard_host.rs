//! `fed-client --data` as a member of a fleet.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use fed_client::fleet::{MemberHost, PublishedModel};
use fed_datasets::{ReadOptions, Shard};
use fed_keystrokes::Corpus;

pub struct ShardHost {
    /// Read again for each run, which then includes any new typing.
    pub data_path: PathBuf,
    pub read_options: ReadOptions,
    /// Of the model in the output directory, which all shards of the process share.
    pub saved_digest: Arc<Mutex<Option<String>>>,
}

impl MemberHost for ShardHost {
    fn is_available(&self) -> bool {
        true
    }

    fn load_samples(&self) -> Result<(Corpus, Corpus)> {
        let shard = Shard::read_path(&self.data_path, &self.read_options)?;
        Ok((shard.train, shard.held_out))
    }

    fn get_model_digest(&self) -> Option<String> {
        let digest = self.saved_digest.lock();
        digest.unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn install_model(&self, model: &PublishedModel) -> Result<()> {
        let mut digest = self
            .saved_digest
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if digest.replace(model.digest.clone()).as_ref() != Some(&model.digest) {
            let (version, path) = (
                model.version,
                fed_shell::escape_controls(model.directory.display()),
            );
            tracing::info!(
                event = "model_saved",
                version,
                digest = model.digest,
                "saved model version {version}"
            );
            fed_cli::print_result(format_args!("model version {version} is in {path}"));
        }
        Ok(())
    }
}
