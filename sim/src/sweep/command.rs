use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use fed_cli::{Progress, print_result};
use fed_server::{RunArgs, RunOptions, add_resume_command};
use tokio::task::JoinSet;

use super::grid::{SweepShard, expand_grid};
use crate::compare::Comparison;
use crate::run::{LoadedData, Simulation, SimulationDataArgs};

/// Run every combination of config values with several seeds, and compare the results
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim sweep --data CORPUS --config peer --set federation.server_optimizer=fedavg,fedadam --seeds 3 --out optimizers\n\nThe same command resumes a sweep that was stopped.",
    mut_arg("overrides", |arg| arg.value_name("KEY=A,B").help("The values of a config key; may be repeated, to run every combination")),
    mut_arg("seed", |arg| arg.help("The first seed")),
)]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,
    /// Run each combination with this many consecutive seeds
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    seeds: u16,
    /// Do only every Nth run, starting with run I; I counts from 0. Shards may share --out
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: SweepShard,
    /// Runs to do at the same time
    #[arg(long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    #[command(flatten)]
    data: SimulationDataArgs,
}

pub fn run(args: Args) -> Result<()> {
    // An invalid grid fails before a directory is created.
    plan_runs(&args, None)?;
    let data = Arc::new(args.data.load_data()?);
    let output_directory =
        (args.run.out.clone()).map_or_else(|| fed_storage::create_run_directory("sweep"), Ok)?;
    let mut runs = plan_runs(&args, Some(&output_directory))?;
    let mut run_indices = 0..;
    runs.retain(|_| {
        run_indices
            .next()
            .is_some_and(|index| args.shard.contains_run(index))
    });
    let directories = Vec::from_iter(runs.iter().filter_map(|run| run.output_directory.clone()));
    if runs.is_empty() {
        tracing::warn!(
            "this shard has no run, because --shard has more shards than the sweep has runs"
        );
        return Ok(());
    }
    fed_cli::run_until_signal(execute_runs(runs, data, args.jobs.get()))
        .map_err(|error| add_resume_command(error, Some(&output_directory)))?;

    let comparison = Comparison::read_directories(&directories, None)?;
    print_result(comparison.to_table().to_text());
    let command = format!(
        "fed-sim compare {}",
        fed_shell::quote_path(&output_directory)
    );
    match args.shard.is_whole_sweep() {
        true => tracing::info!("for the plots, JSON, CSV or LaTeX, run: {command}"),
        false => tracing::info!("that is this shard alone; when all have finished, run: {command}"),
    }
    Ok(())
}

/// The options of every run, ordered by seed so that a partial sweep covers the whole grid.
fn plan_runs(args: &Args, output_directory: Option<&Path>) -> Result<Vec<RunOptions>> {
    let points = expand_grid(&args.run.config.overrides, args.seeds.into())?;
    let last_seed = args.run.seed.checked_add(u64::from(args.seeds) - 1);
    let mut runs = Vec::new();
    for seed in args.run.seed..=last_seed.context("--seed plus --seeds exceeds the largest seed")? {
        for point in &points {
            let mut run = args.run.clone();
            (run.config.overrides, run.seed) = (point.overrides.clone(), seed);
            run.out = output_directory.map(|parent| {
                parent
                    .join(&point.directory_name)
                    .join(format!("seed-{seed}"))
            });
            let options = run.into_options().and_then(|options| {
                fed_application::check_aggregator(&options.config)?;
                Ok(options)
            });
            let settings = Vec::from_iter(point.overrides.iter().map(ToString::to_string));
            runs.push(
                options.with_context(|| {
                    format!("the run with [{}] is invalid", settings.join(", "))
                })?,
            );
        }
    }
    Ok(runs)
}

/// A run that fails does not stop the others.
async fn execute_runs(
    runs: Vec<RunOptions>,
    data: Arc<LoadedData>,
    job_count: usize,
) -> Result<()> {
    let run_count = runs.len();
    let progress = Progress::start("runs").with_total(run_count);
    let (mut pending, mut tasks, mut failed) =
        (runs.into_iter(), JoinSet::new(), BTreeSet::<PathBuf>::new());
    loop {
        for options in pending.by_ref().take(job_count - tasks.len()) {
            let (data, directory) = (
                data.clone(),
                options.output_directory.clone().unwrap_or_default(),
            );
            tasks.spawn(async move { (execute_run(options, &data, &directory).await, directory) });
        }
        let Some(joined) = tasks.join_next().await else {
            break;
        };
        if let (Err(error), directory) = joined? {
            tracing::error!(event = "run_failed", directory = %directory.display(), "{error:#}");
            failed.insert(directory);
        }
        progress.increment_position();
    }
    let first_failed = failed.first().cloned().unwrap_or_default();
    ensure!(
        failed.is_empty(),
        "{} of {run_count} runs failed, among them {}",
        failed.len(),
        first_failed.display()
    );
    Ok(())
}

async fn execute_run(options: RunOptions, data: &LoadedData, directory: &Path) -> Result<()> {
    let simulation = Simulation::open_with_data(options, data.to_simulation_data(), None).await?;
    let label = fed_shell::escape_controls(directory.display());
    let log_line = move |line| tracing::info!("{label}: {line}");
    simulation
        .run_to_completion(log_line)
        .await?
        .check_completion(directory)
}
