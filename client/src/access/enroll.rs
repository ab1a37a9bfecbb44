//! `fed-client enroll`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use fed_access::{Enrolled, Error, KeyboardName, Models, Profile, Watch};
use fed_keystrokes::{KeyBasis, Sample};
use fed_shell::{format_current_command, quote_word};

use super::models::{check_model_flag, open_model_store};
use super::output::print_line;

/// Creates a profile from one user's free text, or from repetitions of one fixed phrase
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-client enroll --data typing/ana --profile profiles/ana.json"
)]
pub struct Args {
    /// A file or directory of one user's typing
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// The profile to write. `identify` reports the file's stem as the user's name
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// A trained model; a copy is stored for the profile [default: the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// The keyboard of this typing. A profile has a template for each keyboard
    #[arg(long, value_name = "NAME")]
    keyboard: Option<KeyboardName>,
    /// Add this typing to the existing profile, which keeps its model. The typing must match it
    #[arg(long, conflicts_with = "replace")]
    add: bool,
    /// With --add, add the typing even if it does not match the profile
    #[arg(long, requires = "add", conflicts_with = "replace")]
    force: bool,
    /// Discard the existing profile
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    reader: fed_cli::ReadArgs,
}

pub fn run_enroll(args: Args) -> Result<()> {
    let path = &args.profile;
    let exists = Profile::check_destination(path)?;
    ensure!(
        args.add || args.replace || !exists,
        "{} already exists and is left unchanged\n  to add this typing to it: {command} --add\n  \
         to replace it: {command} --replace",
        quote_word(path),
        command = format_current_command()
    );
    let (samples, key_basis) = read_user_samples(&args.data, &args.reader)?;
    let models = open_model_store(args.model)?;
    let keyboard = args.keyboard.as_ref();
    let (profile, enrolled) = if args.add {
        add_samples(path, &samples, key_basis, keyboard, &models, args.force)?
    } else {
        let (mut profile, enrolled) = Profile::enrol_on_keyboard(&samples, keyboard, &models)?;
        if let Some(basis) = key_basis {
            profile.record_key_basis(basis, &samples);
        }
        check_model_flag(&models, [&profile])?;
        if args.replace {
            profile.replace(path)?;
        } else {
            profile.create(path)?;
        }
        (profile, enrolled)
    };

    if let Some(first) = enrolled.skipped.first() {
        let skipped_count = enrolled.skipped.len();
        tracing::warn!(skipped_count, first_reason = %first, "samples were skipped");
    }
    if let Some(failure) = profile
        .model()
        .and(Watch::find_frequent_quality_failure(&samples))
    {
        tracing::warn!(
            reason = %failure, "over a third of this typing cannot be scored; `watch` locks on such typing"
        );
    }
    let verb = if args.add { "added" } else { "enrolled" };
    let summary = match profile.model() {
        Some(digest) => format!(
            "{} keys of free text, with model {digest:.12}",
            enrolled.keys
        ),
        None => format!("{} entries of a fixed phrase", enrolled.samples),
    };
    print_line(format!("{}: {verb} {summary}", quote_word(path)))
}

/// Reads `--data`, which holds one user's typing.
pub fn read_user_samples(
    path: &Path,
    reader: &fed_cli::ReadArgs,
) -> Result<(Vec<Sample>, Option<KeyBasis>)> {
    let dataset = fed_datasets::read_one_user(path, &reader.to_options())?;
    if let Some(skipped) = dataset.diagnostics.format_summary() {
        tracing::warn!("{skipped}");
    }
    let users = dataset.corpus.users.into_iter();
    Ok((users.flat_map(|u| u.samples).collect(), dataset.key_basis))
}

fn add_samples(
    path: &Path,
    samples: &[Sample],
    basis: Option<KeyBasis>,
    keyboard: Option<&KeyboardName>,
    models: &Models,
    force: bool,
) -> Result<(Profile, Enrolled)> {
    Profile::update(path, |profile| {
        check_model_flag(models, [&*profile])?;
        let add = if force {
            Profile::force_add_on_keyboard
        } else {
            Profile::add_on_keyboard
        };
        let mut samples = samples.to_vec();
        profile.convert_keys(&mut samples, basis);
        match add(profile, &samples, keyboard, models) {
            Err(error @ Error::Mismatch { .. }) => Err(anyhow!(
                "{error}\n  if the enrolled user typed all of it: {} --force",
                format_current_command()
            )),
            added => Ok((profile.clone(), added?)),
        }
    })
}
