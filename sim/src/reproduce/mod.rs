//! `fed-sim reproduce`: runs the paper's experiments on one train/test split, and writes a report.

mod analysis;
mod baselines;
mod context;
mod duration;
mod experiment;
mod plots;
mod report;
mod results;
mod runner;
mod store;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fed_cli::{ConfigArgs, print_result};
use fed_config::{KeyEncoder, Override, RunConfig};
use fed_shell::escape_controls;

use crate::data::DataArgs;
use context::ExperimentContext;
use duration::{KeystrokeCost, format_duration};
use experiment::Experiment;
use store::TrialStore;
use trial::TrialGroup;

/// Run the paper's experiments, and write results.json and report.html
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim reproduce --data DATASET.zip --out paper --methods svm,federated/tempcharbert"
)]
pub struct Args {
    /// Output directory. Reuse it to resume, or to add methods or seeds [default: a new directory under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The run config of the paper's methods; configs/paper.toml is the paper's own, on BERT-base
    #[arg(long, value_name = "FILE", default_value = "configs/peer.toml")]
    config: PathBuf,
    /// The run config of the method `default` [default: the built-in default.toml]
    #[arg(long, value_name = "FILE")]
    default_config: Option<PathBuf>,
    /// Override a key in both configs, as in training.epochs=2; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<Override>,
    /// Comma-separated settings (central, federated), methods (svm) or experiments (federated/charbert) [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    methods: Vec<String>,
    /// Repeat each method with this many seeds
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    seeds: u16,
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Rounds of each federated run [default: from the configs]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Clients in each federated run, at most as many as the data allows [default: from the configs]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// The fraction of clients sampled in each round [default: from the configs]
    #[arg(long, value_name = "F")]
    fraction: Option<f64>,
    #[command(flatten)]
    data: DataArgs,
}

impl Args {
    fn load_config(&self, path: Option<&Path>) -> Result<RunConfig> {
        let mut config = ConfigArgs {
            config: path.map(Into::into),
            overrides: self.overrides.clone(),
        };
        config.add_flag("--rounds", "federation.rounds", self.rounds)?;
        config.add_flag("--clients", "federation.clients", self.clients)?;
        config.add_flag("--fraction", "federation.fraction", self.fraction)?;
        config.load_config()
    }
}

pub fn run(args: Args) -> Result<()> {
    for key in ["model.timing", "federation.partition"] {
        ensure!(
            args.overrides.iter().all(|change| change.get_key() != key),
            "--set {key}: each method has its own value of this key; select methods with --methods, or use `fed-sim sweep`"
        );
    }
    let experiments = Experiment::select_by_name(&args.methods)?;
    let paper_config = args.load_config(Some(&args.config))?;
    ensure!(
        paper_config.shares_classifier()
            && !paper_config.model.pretrained
            && paper_config.model.key_encoder == KeyEncoder::Plain,
        "{} is not a config of the paper's model, which has shipped = false, key_encoder = \"plain\" and \
         objective = \"classifier\"; start from a copy of configs/peer.toml. The method `default` has a flag of its own, --default-config",
        args.config.display()
    );
    let default_config = args.load_config(args.default_config.as_deref())?;
    ensure!(
        !default_config.shares_classifier(),
        "--default-config requires objective = \"likelihood\" or \"contrastive\"; pass a classifier config to --config"
    );
    let context = ExperimentContext::new(
        args.data.get_label(),
        args.data.load_corpus()?,
        paper_config,
        default_config,
    )?;
    let output_directory = args
        .out
        .map_or_else(|| fed_storage::create_run_directory("reproduce"), Ok)?;
    let mut store = TrialStore::open(&output_directory, &context)?;

    let first_seed = u64::from(args.seed);
    let seeds = first_seed..first_seed + u64::from(args.seeds);
    let requested = seeds.flat_map(|seed| {
        experiments
            .iter()
            .map(move |&experiment| (experiment, seed))
    });
    let pending: Vec<_> = requested
        .filter(|&(experiment, seed)| {
            (seed == first_seed || experiment.1.depends_on_seed())
                && !store.has_trial(experiment, seed)
        })
        .collect();
    log_pending_trials(&context, &store, &pending, &output_directory)?;

    for (index, &(experiment, seed)) in pending.iter().enumerate() {
        let (trial_number, trial_count) = (index + 1, pending.len());
        tracing::info!(trial_number, trial_count, %experiment, seed, "starting trial");
        let trial = runner::run_experiment(&context, &store, experiment, seed)
            .with_context(|| format!("{experiment} failed"))?;
        let duration = format_duration(trial.seconds);
        tracing::info!(%experiment, "trial completed in {duration}: {}", trial.metrics);
        store.add_trial(trial)?;
        report::write_report(&context, &store)?;
    }
    if pending.is_empty() {
        report::write_report(&context, &store)?;
    }

    for group in TrialGroup::group_by_experiment(store.get_trials()) {
        print_result(format_args!(
            "{:<31} {}",
            group.get_first().experiment.to_string(),
            group.average_metrics()
        ));
    }
    print_result(format_args!(
        "report: {}",
        escape_controls(output_directory.join("report.html").display())
    ));
    Ok(())
}

/// Logs the number of pending trials, the resume command and the estimated duration.
fn log_pending_trials(
    context: &ExperimentContext,
    store: &TrialStore,
    pending: &[(Experiment, u64)],
    output_directory: &Path,
) -> Result<()> {
    let resume_command = fed_shell::format_command_with_path("--out", output_directory);
    tracing::info!(
        pending_count = pending.len(),
        completed_count = store.get_trials().len(),
        "trials planned"
    );
    tracing::info!("to resume after an interruption, run: {resume_command}");
    if pending.iter().any(|(experiment, _)| {
        experiment.1.get_backbone_variant().is_some() || experiment.1.get_dependency().is_some()
    }) {
        let cost = KeystrokeCost::measure(context)?;
        let seconds: Vec<f64> = pending
            .iter()
            .filter_map(|&(experiment, _)| cost.estimate_seconds(context, experiment))
            .collect();
        let total: f64 = seconds.iter().sum();
        tracing::info!(
            estimated_seconds = total.ceil() as u64,
            "estimated duration: {} for the {} trials that use {}",
            format_duration(total),
            seconds.len(),
            context.paper_config.model.backbone
        );
    }
    Ok(())
}
