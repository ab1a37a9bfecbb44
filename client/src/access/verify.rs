//! `fed-client verify`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fed_access::{KeyRange, Profile, Verifier};
use serde::Serialize;

use super::models::open_model_store;
use super::samples::{Outcome, SampleArgs};
use super::templates::TemplateArgs;

/// Verifies that a profile's user typed each sample. Exits with 1 if any is rejected
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-client verify --profile profiles/ana.json today.csv")]
pub struct Args {
    /// A profile created by `enroll`
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    #[command(flatten)]
    templates: TemplateArgs,
    #[command(flatten)]
    samples: SampleArgs,
}

#[derive(Default, Serialize)]
struct Verification {
    accepted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    mismatch: Option<KeyRange>,
    /// Present with `--adapt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    adapted: Option<bool>,
}

impl Outcome for Verification {
    fn to_text(&self) -> String {
        match self.mismatch {
            _ if self.adapted == Some(true) => "accepted, and added to the profile".into(),
            _ if self.accepted => "accepted".into(),
            Some(range) => format!("rejected at {range}"),
            None => "rejected".into(),
        }
    }

    fn get_exit_status(&self) -> u8 {
        u8::from(!self.accepted)
    }
}

pub fn run_verify(args: Args) -> Result<ExitCode> {
    let (samples, keyboard) = (&args.samples, args.templates.keyboard.as_ref());
    let models = open_model_store(samples.model.clone())?;
    let verifier = args.templates.load_verifier(&args.profile, &models)?;
    samples.score_samples(|sample, basis| {
        let (verdict, adapted) = if args.templates.adapt {
            // The verdict is given under the lock, so a sample that is added is accepted only once.
            Profile::update(&args.profile, |profile| {
                let verifier = Verifier::for_keyboard(profile.clone(), keyboard, &models)?;
                let sample = verifier.convert_keys(sample, basis);
                let verdict = verifier.verify(&sample, samples.far)?;
                let adapted = profile.apply_verdict(&sample, &verdict, keyboard, &models)?;
                anyhow::Ok((verdict, Some(adapted)))
            })?
        } else {
            let sample = verifier.convert_keys(sample, basis);
            (verifier.verify(&sample, samples.far)?, None)
        };
        let verification = Verification {
            accepted: verdict.accepted,
            mismatch: verdict.mismatch,
            adapted,
        };
        Ok((verification, verdict.score))
    })
}
