//! The model store of the authentication subcommands, and their `--model` flag.

use std::path::PathBuf;

use anyhow::Result;
use fed_access::{Models, Profile};

/// The store is in the user's data directory. `model_directory` replaces the pretrained model.
pub fn open_model_store(model_directory: Option<PathBuf>) -> Result<Models> {
    Ok(Models::new(
        model_directory,
        fed_storage::get_data_directory()?.join("models"),
    ))
}

/// `--model` must name the model of one of `profiles`, or it would have no effect.
pub fn check_model_flag<'a>(
    models: &Models,
    profiles: impl IntoIterator<Item = &'a Profile> + Clone,
) -> Result<()> {
    let needs_model = profiles.clone().into_iter().any(|p| p.model().is_some());
    if models.has_model_directory() && !needs_model {
        tracing::warn!("--model has no effect: a fixed phrase is scored without a model");
    }
    Ok(models.check_model_directory(profiles)?)
}
