//! `fed-client record`

use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fed_keystrokes::{Pairer, Sample};
use fed_shell::quote_word;
use fed_storage::AtomicWriter;

use super::consent::ask_for_consent;
use super::indicator::Indicator;
use super::logic::{Activity, Input};
use super::platform;
use super::source_kind::SourceKind;
use super::sources::{Source, SourceMessage};
use super::store::{StoredState, get_agent_directory};

const MAX_DURATION: Duration = Duration::from_mins(30);

/// Records one sample of your typing into a file, for `enroll`, `verify` or a study
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-client record --out typing/ana --keys 1000")]
pub struct Args {
    /// The directory of the sample, which is saved as the first unused N.csv
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Stop after this many keys, or after 30 minutes
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=5000))]
    keys: u16,
    /// Where keys come from [default: x11 in an X11 session, else the system's own]
    #[arg(long)]
    source: Option<SourceKind>,
    /// Consent to the recording, without the prompt
    #[arg(long)]
    accept_recording: bool,
}

pub fn run_record(args: Args) -> Result<()> {
    platform::protect_process();
    let kind = args.source.unwrap_or_else(SourceKind::detect_default);
    let (key_count, directory) = (usize::from(args.keys), quote_word(&args.out));
    ensure!(
        kind == SourceKind::Stdin || (io::stdin().is_terminal() && io::stderr().is_terminal()),
        "record captures keys only in a terminal, where it shows its progress"
    );
    if !args.accept_recording {
        ask_for_consent(&format!(
            "This saves your next {key_count} keys, in any window, unencrypted in {directory}.\n\
             Type no password meanwhile. Ctrl-C cancels, and saves nothing."
        ))?;
    }
    fed_storage::create_private_directory(&args.out)
        .with_context(|| format!("cannot create {directory}"))?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let sample = runtime.block_on(async {
        let mut indicator = Indicator::new(kind);
        let sample = tokio::select! {
            sample = record_sample(kind, key_count, &mut indicator) => sample,
            _ = fed_cli::wait_for_signal() => Err(anyhow::anyhow!("cancelled; nothing was saved")),
        };
        indicator.hide_text().await;
        // The access to the keyboards lasts only if the user has consented to the agent.
        if kind == SourceKind::Evdev
            && let Ok(None) = get_agent_directory().and_then(|path| StoredState::load(&path))
            && let Err(error) = platform::revoke_keyboard_access().await
        {
            tracing::warn!("{error:#}");
        }
        sample
    });
    runtime.shutdown_background();
    // The shell would otherwise run the text that was typed into this terminal.
    if kind != SourceKind::Stdin {
        platform::discard_terminal_input();
    }
    let sample = sample?;
    ensure!(!sample.presses.is_empty(), "no key was recorded");
    let path = save_sample(&sample, &args.out)?;
    let summary = format!("{}: saved {} keys", quote_word(path), sample.presses.len());
    fed_cli::print_result(summary);
    Ok(())
}

async fn record_sample(
    kind: SourceKind,
    key_count: usize,
    indicator: &mut Indicator,
) -> Result<Sample> {
    if kind == SourceKind::Evdev {
        platform::request_keyboard_access().await?;
    }
    let mut source = Source::open(kind).await?;
    source.start_capture().await?;
    let progress = fed_cli::Progress::start("recording your keys").with_total(key_count);
    let (mut pairer, mut presses) = (Pairer::default(), Vec::new());
    let mut activity = source.get_session().activity;
    let deadline = tokio::time::Instant::now() + MAX_DURATION;
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    while presses.len() < key_count && tokio::time::Instant::now() < deadline {
        let text = "Recording your keys into a file (fed-client record)".into();
        indicator.show_text(text, source.get_session()).await;
        let message = tokio::select! {
            message = source.receive_message() => message?,
            _ = ticks.tick() => continue,
        };
        let is_recording = activity == Activity::Active && indicator.permits_recording();
        match message {
            SourceMessage::Input(Input::Key(key)) if is_recording => pairer.push(key.event),
            SourceMessage::Input(input) => {
                match input {
                    Input::Session(session) => activity = session.activity,
                    Input::Unlock => activity = Activity::Active,
                    _ => {}
                }
                pairer.flush();
            }
            SourceMessage::CaptureFailed(error) => return Err(error.context("the capture failed")),
            SourceMessage::StatusRequest => {}
            SourceMessage::End => break,
        }
        presses.extend(std::iter::from_fn(|| pairer.pop()));
        progress.set_position(presses.len().min(key_count), key_count);
    }
    pairer.flush();
    presses.extend(std::iter::from_fn(|| pairer.pop()));
    presses.truncate(key_count);
    Ok(Sample { presses })
}

fn save_sample(sample: &Sample, directory: &Path) -> Result<PathBuf> {
    let text = fed_datasets::format_lsia_csv(sample);
    let writer = AtomicWriter::new().with_private_mode(true);
    let mut number = 1u64;
    loop {
        let path = directory.join(format!("{number}.csv"));
        if path.symlink_metadata().is_err() {
            match writer.with_replace(false).write(&path, text.as_bytes()) {
                Ok(()) => return Ok(path),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => {
                    return Err(error).context(format!("cannot write {}", quote_word(path)));
                }
            }
        }
        number += 1;
    }
}
