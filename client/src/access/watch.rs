//! `fed-client watch`

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fed_access::{Decision, Event, Models, Profile, Verifier, Watch};

use super::lines::{LineCounter, decode_line, spawn_line_reader};
use super::models::open_model_store;
use super::output::print_line;
use super::templates::TemplateArgs;

const QUEUED_LINE_COUNT: usize = 256;

/// Reads key events from standard input, and prints whether the profile's user is typing
///
/// An event is a line such as {"type": "down", "code": "KeyA", "time": 1234.5}. The type is down,
/// up or reset, which ends a lock; the code is a W3C KeyboardEvent.code or a virtual-key number;
/// the time is in milliseconds. A decision is a line such as
/// {"keys":40,"trust":0.93,"state":"trusted"}. The state is trusted, unsure or locked.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-client watch --profile profiles/ana.json < events.jsonl")]
pub struct Args {
    /// A profile that `enroll` created from free text
    #[arg(long, value_name = "FILE")]
    profile: PathBuf,
    /// The directory of the profile's model, if the profile was enrolled on another machine
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Trust ends after this long without typing that confirms it
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(default_value_t = Watch::DEFAULT_TRUST_TIMEOUT.as_secs())]
    trust_timeout: u64,
    #[command(flatten)]
    templates: TemplateArgs,
}

pub fn run_watch(args: Args) -> Result<()> {
    let models = open_model_store(args.model.clone())?;
    let mut watch = Watch::new(args.templates.load_verifier(&args.profile, &models)?)?;
    watch.set_trust_timeout(Duration::from_secs(args.trust_timeout));
    let (sender, lines) = mpsc::sync_channel(QUEUED_LINE_COUNT);
    spawn_line_reader(move |line| sender.send(line).is_ok());
    let mut counter = LineCounter::default();
    loop {
        let now = Instant::now();
        print_decisions(watch.handle_timeout(now))?;
        let timeout = watch.get_deadline().map_or(Duration::MAX, |at| at - now);
        let line = match lines.recv_timeout(timeout) {
            Ok(line) => line.context("cannot read standard input")?,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        counter.line_number += 1;
        let text = decode_line(&line);
        match serde_json::from_str::<Event>(&text) {
            Ok(event) => {
                counter.record_event();
                if let Some(basis) = event.get_key_basis() {
                    watch.set_key_basis(basis);
                }
                print_decisions(match event.into_key_event() {
                    Some(event) => watch.event(event)?,
                    None => vec![watch.reset()],
                })?;
                // A failed update must not end the authentication.
                if args.templates.adapt
                    && let Err(error) = adapt_profile(&mut watch, &args, &models)
                {
                    tracing::warn!("the profile was not adapted: {error:#}");
                }
            }
            Err(_) if text.is_empty() => {}
            // Serde's message would quote a key.
            Err(_) => {
                print_decisions(watch.handle_invalid_event())?;
                counter.record_invalid_line()?;
            }
        }
    }
    print_decisions(watch.flush()?)?;
    counter.check_totals()
}

fn adapt_profile(watch: &mut Watch, args: &Args, models: &Models) -> Result<()> {
    let Some(sample) = watch.take_trusted_sample() else {
        return Ok(());
    };
    let keyboard = args.templates.keyboard.as_ref();
    let adapted = Profile::update(&args.profile, |profile| {
        let is_adapted = profile.adapt(&sample, keyboard, models)?;
        anyhow::Ok(is_adapted.then(|| profile.clone()))
    })?;
    if let Some(profile) = adapted {
        watch.replace_verifier(Verifier::for_keyboard(profile, keyboard, models)?)?;
    }
    Ok(())
}

fn print_decisions(decisions: impl IntoIterator<Item = Decision>) -> Result<()> {
    let mut lines = decisions.into_iter().map(|d| serde_json::to_string(&d));
    lines.try_for_each(|line| print_line(line?))
}
