//! The command's flags, and the selection of measurements.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fed_access::{Far, Models, Profile};
use fed_cli::print_result;
use fed_keystrokes::Sample;
use fed_model::Model;
use serde::Serialize;

use super::population::Population;
use super::{adaptation, fixed_text, free_text, robustness, takeover};
use crate::data::{DataArgs, ProbeArgs};

/// Measures verify, identify and watch, enrolling each user on their first four fifths of samples
///
/// A corpus in which users repeat one phrase is scored by the CMU benchmark's protocol instead,
/// and as at a login; there, `--only adaptation` adds impostors who keep trying.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-sim access --data corpus --model runs/run-001/model")]
pub struct Args {
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    probes: ProbeArgs,
    /// Enrol on the latest samples that reach this many keys [default: all]
    #[arg(long, value_name = "N")]
    enroll_keys: Option<usize>,
    /// A trained model [default: the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// The target false accept rate of verify and identify [default: 0.01]
    #[arg(long, value_name = "RATE")]
    far: Option<Far>,
    /// Measure one command, which is quicker; or robustness to hostile input; or `verify --adapt`
    #[arg(long, value_name = "COMMAND")]
    only: Option<Measurement>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Measurement {
    Verify,
    Identify,
    Watch,
    Robustness,
    Adaptation,
}

pub fn run_access(args: Args) -> Result<()> {
    let uses_far = !matches!(
        args.only,
        Some(Measurement::Watch | Measurement::Robustness)
    );
    ensure!(
        uses_far || args.far.is_none(),
        "--far applies to --only verify, identify and adaptation, and has no effect here; omit it"
    );
    let far = args.far.unwrap_or_default();
    let corpus = args.data.load_corpus()?;
    if corpus
        .users
        .iter()
        .all(|u| Profile::is_of_phrase(&u.samples))
    {
        let is_adaptation = args.only == Some(Measurement::Adaptation);
        ensure!(
            args.model.is_none()
                && (is_adaptation || args.only.is_none_or(|only| only == Measurement::Verify)),
            "this corpus repeats a fixed phrase, which only verify scores, without a model; omit \
             --model, and any --only but verify or adaptation"
        );
        ensure!(
            args.probes.probes.is_empty() && args.enroll_keys.is_none(),
            "this corpus repeats a fixed phrase, which has its own protocol; omit --probes and \
             --enroll-keys"
        );
        let metrics = fixed_text::measure_fixed_text(&corpus, far, is_adaptation)?;
        return print_metrics(&metrics, args.json);
    }
    let models = Models::only(Model::load_or_pretrained(args.model.as_deref())?)?;
    let probes = args.probes.load_probes(&args.data, &corpus)?;
    let population = Population::enrol_users(&corpus, &models, |user| {
        let (enrolment, test) = match &probes {
            Some(probes) => (&*corpus.users[user].samples, &*probes.users[user].samples),
            None => corpus.users[user].split_by_time(),
        };
        (
            select_latest(enrolment, args.enroll_keys.unwrap_or(usize::MAX)),
            test,
        )
    })?;
    if args.only == Some(Measurement::Adaptation) {
        let metrics = adaptation::measure_adaptation(&population, &models, far)?;
        return print_metrics(&metrics, args.json);
    }
    if args.only == Some(Measurement::Robustness) {
        return print_metrics(
            &robustness::measure_robustness(&population, &models)?,
            args.json,
        );
    }
    let is_selected = |command| args.only.is_none_or(|only| only == command);
    let verify =
        is_selected(Measurement::Verify).then(|| free_text::measure_verification(&population, far));
    let identify = is_selected(Measurement::Identify)
        .then(|| free_text::measure_identification(&population, far));
    let watch = is_selected(Measurement::Watch).then(|| takeover::measure_takeovers(&population));
    let metrics = FreeTextMetrics {
        users: population.verifiers.len(),
        verify: verify.transpose()?,
        identify: identify.transpose()?,
        watch: watch.transpose()?,
    };
    print_metrics(&metrics, args.json)
}

/// The fewest latest samples that have `min_key_count` keys, or else all.
fn select_latest(samples: &[Sample], min_key_count: usize) -> &[Sample] {
    let mut key_count = 0;
    let start = samples.iter().rposition(|sample| {
        key_count += sample.presses.len();
        key_count >= min_key_count
    });
    &samples[start.unwrap_or(0)..]
}

fn print_metrics(metrics: &(impl Serialize + fmt::Display), json: bool) -> Result<()> {
    if json {
        print_result(serde_json::to_string(metrics)?);
    } else {
        print_result(metrics);
    }
    Ok(())
}

#[derive(Serialize)]
struct FreeTextMetrics {
    users: usize,
    verify: Option<free_text::VerificationMetrics>,
    identify: Option<free_text::IdentificationMetrics>,
    watch: Option<takeover::TakeoverMetrics>,
}

impl fmt::Display for FreeTextMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows = [
            self.verify.as_ref().map(ToString::to_string),
            self.identify.as_ref().map(ToString::to_string),
            self.watch.as_ref().map(ToString::to_string),
        ];
        f.write_str(&Vec::from_iter(rows.into_iter().flatten()).join("\n"))
    }
}
