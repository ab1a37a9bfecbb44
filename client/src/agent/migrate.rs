//! `fed-client migrate`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fed_access::{KeyboardName, Migration, Profile, ValidationErrors};
use fed_biometrics::{Flaw, split_windows};
use fed_cli::print_result;
use fed_shell::{escape_controls, quote_word};

use super::control::{ControlRequest, send_request};
use super::federation::select_enrolled_typing;
use super::store::{Store, StoredState, get_agent_directory};
use crate::access::{open_model_store, read_user_samples};

/// Moves a profile to another model, if that model's validation on your typing is no worse
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-client migrate --profile ana.json --model runs/server-001/model --data typing/ana"
)]
pub struct Args {
    /// A free-text profile
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// The new model
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// A file or directory of the profile's user's typing [default: the agent's stored typing]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// The keyboard of --data
    #[arg(long, value_name = "NAME", requires = "data")]
    keyboard: Option<KeyboardName>,
    #[command(flatten)]
    reader: fed_cli::ReadArgs,
}

pub fn run_migrate(args: Args) -> Result<ExitCode> {
    let (path, directory) = (&args.profile, get_agent_directory()?);
    Profile::load(path)?;
    let is_this_profile = |other: Option<PathBuf>| {
        other.is_some_and(|other| other.canonicalize().ok() == path.canonicalize().ok())
    };
    let status = fed_cli::run_until_signal(send_request(&directory, ControlRequest::Status))?;
    ensure!(
        !is_this_profile(status.and_then(|status| status.profile)),
        "the running agent owns {}; stop it first, with `systemctl --user stop keystroke-agent`",
        quote_word(path)
    );
    let models = open_model_store(Some(args.model.clone()))?;
    let progress = fed_cli::Progress::start("validating the model");
    let migration = if let Some(data) = &args.data {
        let (mut samples, basis) = read_user_samples(data, &args.reader)?;
        Profile::update(path, |profile| {
            profile.convert_keys(&mut samples, basis);
            let windows = samples.iter().flat_map(|s| split_windows(&s.presses));
            let windows = windows.filter(|window| Flaw::of(&window.presses).is_none());
            profile.migrate_with_samples(&[(args.keyboard.clone(), windows.collect())], &models)
        })?
    } else {
        ensure!(
            is_this_profile(StoredState::load(&directory)?.and_then(|state| state.profile)),
            "the agent has no stored typing for {}; name its user's typing with --data",
            quote_word(path)
        );
        let typing = fed_cli::run_until_signal(Store::open()?.load_typing())?;
        Profile::update(path, |profile| {
            profile.migrate(&select_enrolled_typing(&typing, profile), &models)
        })?
    };
    drop(progress);
    let is_rejected = matches!(migration, Migration::Rejected { .. });
    let summary = describe_migration(migration)?;
    print_result(format_args!("{}: {summary}", quote_word(path)));
    Ok(u8::from(is_rejected).into())
}

fn describe_migration(migration: Migration) -> Result<String> {
    let describe_errors = |current: ValidationErrors, candidate: ValidationErrors| {
        let [current, candidate] = [current, candidate].map(|e| e.compute_half_total_error_rate());
        format!(
            "its half total error rate is {:.1}%, against {:.1}%",
            100.0 * candidate,
            100.0 * current
        )
    };
    Ok(match migration {
        Migration::Unnecessary => "unchanged: it has this model already, or needs none".into(),
        Migration::TooLittleTyping {
            key_count,
            required_key_count,
        } => bail!(
            "the profile is unchanged: {key_count} usable keys of one keyboard, need at least \
             {required_key_count}; name more typing with --data"
        ),
        Migration::Rejected { current, candidate } => format!(
            "unchanged, since the new model is worse: {}",
            describe_errors(current, candidate)
        ),
        Migration::Switched {
            current,
            candidate,
            dropped_keyboards,
        } => {
            for keyboard in dropped_keyboards.iter().map(escape_controls) {
                tracing::warn!(%keyboard, "there is no typing of this keyboard; enrol it again");
            }
            let errors = describe_errors(current, candidate);
            format!("moved to the new model: {errors}")
        }
    })
}
