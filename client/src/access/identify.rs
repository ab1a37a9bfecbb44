//! `fed-client identify`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fed_access::{Error, Profile, Verifier, identify_with_basis};
use fed_shell::{quote_flag, quote_word};
use serde::Serialize;

use super::models::{check_model_flag, open_model_store};
use super::samples::{Outcome, SampleArgs, list_visible_entries};

/// Identifies the enrolled user who typed each sample, or prints "nobody"
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-client identify --profiles profiles today.csv")]
pub struct Args {
    /// A directory of profiles, each named after its user
    #[arg(long, value_name = "DIR")]
    profiles: PathBuf,
    #[command(flatten)]
    samples: SampleArgs,
}

#[derive(Default, Serialize)]
struct Identification<'a> {
    user: Option<&'a str>,
}

impl Outcome for Identification<'_> {
    fn to_text(&self) -> String {
        self.user.map_or("nobody".into(), quote_word)
    }

    fn get_exit_status(&self) -> u8 {
        0
    }
}

pub fn run_identify(Args { profiles, samples }: Args) -> Result<ExitCode> {
    let models = open_model_store(samples.model.clone())?;
    let directory = quote_word(&profiles);
    let entries = list_visible_entries(&profiles);
    let mut loaded = Vec::new();
    for path in entries.with_context(|| format!("cannot list {directory}"))? {
        match path.is_file().then(|| Profile::load(&path)) {
            None => {
                tracing::warn!(path = %quote_word(&path), "skipped an entry that is not a file")
            }
            Some(Err(error @ Error::Damaged(_))) => tracing::warn!(%error, "skipped a file"),
            Some(profile) => loaded.push((path, profile?)),
        }
    }
    ensure!(
        !loaded.is_empty(),
        "{directory} holds no profile; create one: fed-client enroll --data PATH {}",
        quote_flag("--profile", profiles.join("NAME.json"))
    );
    check_model_flag(&models, loaded.iter().map(|(_, profile)| profile))?;
    let (mut names, mut verifiers) = (Vec::new(), Vec::new());
    for (path, profile) in loaded {
        verifiers.push(Verifier::new(profile, &models).with_context(|| quote_word(&path))?);
        names.push(path.file_stem().unwrap_or_default().display().to_string());
    }
    samples.score_samples(|sample, basis| {
        let identity = identify_with_basis(&verifiers, sample, basis, samples.far)?;
        let user = identity.who.map(|index| &*names[index]);
        Ok((Identification { user }, identity.score))
    })
}
