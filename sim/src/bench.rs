//! `fed-sim bench`: the cost of one training step, and of scoring one sample.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use fed_cli::print_result;
use fed_config::{CentralSection, RunConfig};
use fed_keystrokes::{Corpus, Sample, User};
use fed_model::{Model, is_on_gpu};
use fed_training::train_central;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::Serialize;

use crate::data::DataArgs;

/// Untimed steps, which allocate the buffers and the optimizer state.
const WARM_UP_STEPS: usize = 2;

/// Time a client's training step and the scoring of one sample
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim bench --data CORPUS --config configs/peer.toml --threads 1"
)]
pub struct Args {
    #[command(flatten)]
    config: fed_cli::ConfigArgs,
    /// Training steps to time, and samples to score
    #[arg(long, value_name = "N", default_value = "100")]
    steps: NonZeroUsize,
    /// Worker threads [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    data: DataArgs,
}

#[derive(Serialize)]
struct BenchmarkResult {
    step_ms: f64,
    score_one_ms: f64,
    /// Peak resident set size, if the operating system reports it.
    peak_mb: Option<f64>,
    threads: usize,
    /// The GFLOP count of the matrix products in one step.
    step_gflop: f64,
    /// The peak rate of one large matrix product on these threads. `None` on a GPU.
    gemm_gflops: Option<f64>,
    /// A step's FLOP rate as a fraction of `gemm_gflops`.
    of_gemm_limit: Option<f64>,
}

pub fn run(args: Args) -> Result<()> {
    // Match the allocator settings of `fed-client`.
    fed_model::limit_malloc_arenas();
    let config = args.config.load_config()?;
    let corpus = args.data.load_corpus()?;
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(args.threads.map_or(0, usize::from))
        .build()?;
    let result = pool.install(|| run_benchmark(config, corpus, args.steps.get()))?;
    if args.json {
        print_result(serde_json::to_string(&result)?);
        return Ok(());
    }
    print_result(format!(
        "{}, threads: {}",
        args.data.get_label(),
        result.threads
    ));
    print_result(format!("one training step   {:.2} ms", result.step_ms));
    print_result(format!("scoring one sample  {:.3} ms", result.score_one_ms));
    if let Some(peak) = result.peak_mb {
        print_result(format!("peak memory         {peak:.0} MB"));
    }
    let utilization = result.of_gemm_limit.zip(result.gemm_gflops);
    let utilization = utilization.map_or(String::new(), |(fraction, rate)| {
        format!(
            ", at {:.0}% of this machine's {rate:.0} GFLOP/s",
            100.0 * fraction
        )
    });
    print_result(format!(
        "a step multiplies   {:.2} GFLOP{utilization}",
        result.step_gflop
    ));
    Ok(())
}

fn run_benchmark(mut config: RunConfig, corpus: Corpus, steps: usize) -> Result<BenchmarkResult> {
    let (train, test) = corpus.split_by_time();
    drop(corpus);
    ensure!(
        train.count_samples() > 0,
        "the corpus has no training samples"
    );
    let (batch, learning_rate) = (config.training.batch_size, config.training.learning_rate);
    config.central = CentralSection {
        epochs: 1,
        batch_size: batch,
        learning_rate,
        warmup_steps: 0,
        decay: false,
    };
    config.federation.population_statistics = false;
    let initial_model = Model::build_initial(&config, None, &train.list_user_names(), 0)?;
    let training_subset = select_random_samples(&train, (WARM_UP_STEPS + steps) * batch);
    let probes: Vec<_> = test.iter_samples().take(steps).cloned().collect();
    drop((train, test));

    let count_flops = || {
        rayon::broadcast(|_| fed_kernels::get_flop_count())
            .into_iter()
            .sum::<u64>()
    };
    let mut snapshots = Vec::new();
    let model = train_central(initial_model, &config, &training_subset, 0, &mut |step| {
        if step.completed_count == WARM_UP_STEPS || step.completed_count == step.step_count {
            snapshots.push((step.completed_count, Instant::now(), count_flops()));
        }
    })?;
    let [
        (first_step, first_time, first_flops),
        (last_step, last_time, last_flops),
    ] = snapshots[..]
    else {
        bail!("training ended within the {WARM_UP_STEPS} warm-up steps");
    };
    let timed_step_count = (last_step - first_step) as f64;
    let step_seconds = (last_time - first_time).as_secs_f64() / timed_step_count;
    let step_flop = (last_flops - first_flops) as f64 / timed_step_count;

    let start_time = Instant::now();
    for sample in probes.iter().cycle().take(steps) {
        std::hint::black_box(model.compute_outputs(&[sample])?);
    }
    let score_one_ms = start_time.elapsed().as_secs_f64() * 1e3 / steps as f64;
    let (peak_mb, gemm_rate) = (
        read_peak_memory_mb(),
        (!is_on_gpu()).then(fed_kernels::measure_gemm_rate),
    );
    Ok(BenchmarkResult {
        step_ms: step_seconds * 1e3,
        score_one_ms,
        peak_mb,
        threads: rayon::current_num_threads(),
        step_gflop: step_flop / 1e9,
        gemm_gflops: gemm_rate.map(|rate| rate / 1e9),
        of_gemm_limit: gemm_rate.map(|rate| step_flop / rate / step_seconds),
    })
}

/// Returns `count` random samples, with repetition if `corpus` has fewer.
fn select_random_samples(corpus: &Corpus, count: usize) -> Corpus {
    let mut labelled_samples: Vec<(usize, &Sample)> = (corpus.users.iter().enumerate())
        .flat_map(|(user_index, user)| user.samples.iter().map(move |sample| (user_index, sample)))
        .collect();
    labelled_samples.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let mut users: Vec<_> = corpus
        .list_user_names()
        .into_iter()
        .map(|name| User {
            name,
            samples: Vec::new(),
        })
        .collect();
    for &(user_index, sample) in labelled_samples.iter().cycle().take(count) {
        users[user_index].samples.push(sample.clone());
    }
    Corpus { users }
}

fn read_peak_memory_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kilobytes.trim().parse::<f64>().ok()? / 1024.0)
}
