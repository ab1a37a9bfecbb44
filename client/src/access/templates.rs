//! The `--keyboard` and `--adapt` flags of `verify` and `watch`.

use std::path::Path;

use anyhow::Result;
use fed_access::{KeyboardName, Models, Profile, Verifier};
use fed_shell::quote_word;

use super::models::check_model_flag;

#[derive(clap::Args)]
pub struct TemplateArgs {
    /// The keyboard that is typed on [default: the templates of all the profile's keyboards]
    #[arg(long, value_name = "NAME")]
    pub keyboard: Option<KeyboardName>,
    /// Update the profile from typing that matches it well. Without this it is never changed
    #[arg(long)]
    pub adapt: bool,
}

impl TemplateArgs {
    /// Fails if a flag can have no effect on the profile at `path`.
    pub fn load_verifier(&self, path: &Path, models: &Models) -> Result<Verifier> {
        let (profile, keyboard) = (Profile::load(path)?, self.keyboard.as_ref());
        check_model_flag(models, [&profile])?;
        if self.adapt {
            // Taking the lock shows that the profile's directory is writable.
            Profile::update(path, |profile| profile.check_adaptation(keyboard))?;
        }
        let unknown_keyboard = keyboard.filter(|name| !profile.has_keyboard(name));
        let verifier = Verifier::for_keyboard(profile, keyboard, models)?;
        if let Some(name) = unknown_keyboard {
            tracing::warn!(
                keyboard = %quote_word(name.to_string()),
                "the profile has no template of this keyboard; using those that it has"
            );
        }
        Ok(verifier)
    }
}
