//! `fed-sim eval`: a model's metrics on a corpus.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::ensure;
use fed_biometrics::RecognitionMetrics;
use fed_cli::print_result;
use fed_keystrokes::{Corpus, Press, User};
use fed_model::Model;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::Serialize;

use crate::access::forgeries;
use crate::data::{DataArgs, ProbeArgs};
use crate::score_export::{check_scores_path, write_scores};

/// With `--enroll`, each user is tested on this many of their latest samples.
const TEST_SAMPLES_PER_USER: usize = 5;

/// Enrol every user, and score each test sample against every user
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim eval --data CORPUS --model runs/run-001/model --enroll 5"
)]
pub struct Args {
    /// A model directory [default: the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Enrol on each user's first N samples and test on their last five [default: a chronological 80/20 split]
    #[arg(long, value_name = "N", conflicts_with = "probes")]
    enroll: Option<NonZeroUsize>,
    /// A control: keep everyone's keys, but shuffle the timings across all users
    #[arg(long, conflicts_with = "probes")]
    shuffle_timings: bool,
    /// Also count the forgeries of each kind that `fed-client verify` accepts: those in the corpus, or generated ones
    #[arg(long, conflicts_with_all = ["enroll", "shuffle_timings", "probes"])]
    forgeries: bool,
    /// Write the score of every test sample against every user to this CSV file
    #[arg(long, value_name = "FILE")]
    scores: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    probes: ProbeArgs,
}

#[derive(Serialize)]
struct EvaluationReport {
    #[serde(flatten)]
    metrics: RecognitionMetrics,
    users: usize,
    /// The number of test samples.
    samples: usize,
    enrolment_samples: usize,
    skipped_users: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    forgeries: Option<forgeries::ForgeryAcceptRates>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.scores.as_deref().map(check_scores_path).transpose()?;
    let model = Model::load_or_pretrained(args.model.as_deref())?;
    let (mut corpus, forgeries) = if args.forgeries {
        let (corpus, corpus_forgeries) = args.data.load_with_forgeries()?;
        let accepted = forgeries::measure_forgeries(&model, &corpus, &corpus_forgeries)?;
        (corpus, Some(accepted))
    } else {
        (args.data.load_corpus()?, None)
    };
    if args.shuffle_timings {
        shuffle_timings(&mut corpus);
    }
    let default_sample_count = if args.probes.probes.is_empty() { 2 } else { 1 };
    let min_sample_count = args
        .enroll
        .map_or(default_sample_count, |enrollment_count| {
            enrollment_count.get().saturating_add(TEST_SAMPLES_PER_USER)
        });
    let skipped_users = corpus
        .users
        .extract_if(.., |user| user.samples.len() < min_sample_count)
        .count();
    if skipped_users > 0 {
        tracing::warn!(
            skipped_users,
            "skipped users with fewer than {min_sample_count} samples"
        );
    }
    ensure!(
        corpus.users.len() >= 2,
        "evaluation requires at least 2 users with {min_sample_count} samples each, found {}",
        corpus.users.len()
    );
    let (enrollment, test) = match (args.probes.load_probes(&args.data, &corpus)?, args.enroll) {
        (Some(probes), _) => (corpus, probes),
        (None, Some(enrollment_count)) => split_first_and_last(corpus, enrollment_count.get()),
        (None, None) => corpus.split_by_time(),
    };
    let table = model.compute_score_table(&enrollment, &test)?;
    if let Some(path) = &args.scores {
        write_scores(path, &table, &test)?;
    }
    let report = EvaluationReport {
        metrics: table.compute_metrics(),
        users: test.users.len(),
        samples: test.count_samples(),
        enrolment_samples: enrollment.count_samples(),
        skipped_users,
        forgeries,
    };
    if args.json {
        print_result(serde_json::to_string(&report)?);
    } else {
        print_result(format!(
            "{}, {} users, {} test samples: {}",
            args.data.get_label(),
            report.users,
            report.samples,
            report.metrics
        ));
        if let Some(forgeries) = &report.forgeries {
            print_result(forgeries);
        }
    }
    Ok(())
}

fn split_first_and_last(mut corpus: Corpus, enrollment_count: usize) -> (Corpus, Corpus) {
    let test_users = corpus.users.iter_mut().map(|user| {
        let samples = user
            .samples
            .split_off(user.samples.len() - TEST_SAMPLES_PER_USER);
        user.samples.truncate(enrollment_count);
        User {
            name: user.name.clone(),
            samples,
        }
    });
    let test = Corpus {
        users: test_users.collect(),
    };
    (corpus, test)
}

/// Permutes the timings of each key across all users, so that only the text identifies a user.
fn shuffle_timings(corpus: &mut Corpus) {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut keystrokes_by_key: Vec<Vec<Press>> = vec![Vec::new(); 256];
    corpus
        .iter_samples()
        .flat_map(|sample| &sample.presses)
        .for_each(|keystroke| keystrokes_by_key[usize::from(keystroke.key.0)].push(*keystroke));
    keystrokes_by_key
        .iter_mut()
        .for_each(|keystrokes| keystrokes.shuffle(&mut rng));
    for keystroke in corpus
        .users
        .iter_mut()
        .flat_map(|user| &mut user.samples)
        .flat_map(|sample| &mut sample.presses)
    {
        *keystroke = keystrokes_by_key[usize::from(keystroke.key.0)]
            .pop()
            .expect("one entry per keystroke of this key");
    }
}
