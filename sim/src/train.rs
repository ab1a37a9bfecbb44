//! `fed-sim train`: centralized training on the pooled samples of all users.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, ensure};
use fed_application::build_resolved_config;
use fed_cli::{ConfigArgs, print_result};
use fed_model::{Model, evaluate_model};
use fed_server::tensorboard::{Scalar, list_scalars, write_scalars};
use fed_shell::escape_controls;
use fed_storage::{AtomicWriter, ModelDirectory, create_run_directory, ensure_no_results};
use fed_training::{StepProgress, train_central};
use serde_json::json;

use crate::data::DataArgs;
use crate::progress::create_step_reporter;
use crate::run::hash_corpus;

/// Train centrally on the first 80% of each user's samples, and test on the rest
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim train --data CORPUS --config configs/peer.toml --out central"
)]
pub struct Args {
    /// Output directory for model/ and metrics.json [default: a new directory under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigArgs,
    /// Training epochs [default: from the config]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// The initial model [default: from the config]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Seed of the weight initialization, the sample order and dropout
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    data: DataArgs,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    args.config
        .add_flag("--epochs", "central.epochs", args.epochs)?;
    let config = args.config.load_config()?;
    let corpus = args.data.load_corpus()?;
    let (data_digest, (train, test)) = (hash_corpus(&corpus).to_hex(), corpus.split_by_time());
    drop(corpus);
    ensure!(
        train.users.len() >= 2,
        "training requires at least 2 users, found {}",
        train.users.len()
    );
    let initial_model = Model::build_initial(
        &config,
        args.model.as_deref(),
        &train.list_user_names(),
        args.seed,
    )?;

    let output_directory = args.out.map_or_else(|| create_run_directory("train"), Ok)?;
    let metrics_path = output_directory.join("metrics.json");
    ensure_no_results(&output_directory, &["metrics.json", "model"])?;
    std::fs::create_dir_all(&output_directory)
        .with_context(|| format!("cannot write {}", output_directory.display()))?;

    let (start_time, mut report_step) = (Instant::now(), create_step_reporter("training"));
    let mut scalars: Vec<Scalar> = Vec::new();
    let mut on_step = |step: StepProgress| {
        scalars.extend(list_scalars(
            "train",
            step.completed_count,
            json!({ "loss": step.loss }),
        ));
        report_step(step);
    };
    let model = train_central(initial_model, &config, &train, args.seed, &mut on_step)?;
    let seconds = start_time.elapsed().as_secs_f64();
    let model_directory = ModelDirectory {
        output_directory: &output_directory,
        run_id: &model.compute_digest()?,
    };
    model_directory.write(|path| Ok(model.save(path)?))?;

    let metrics = evaluate_model(&model, &train, &test)?;
    let summary = json!({
        "format": 1,
        "data": args.data.get_label(),
        "data_digest": data_digest,
        "model_digest": args.model.as_deref().map(Model::hash_weights_file).transpose()?,
        "program_version": env!("CARGO_PKG_VERSION"),
        "recipe": build_resolved_config(&config),
        "seed": args.seed,
        "seconds": seconds,
        "final": metrics,
    });
    AtomicWriter::new()
        .write(&metrics_path, format!("{summary:#}\n").as_bytes())
        .with_context(|| format!("cannot write {}", metrics_path.display()))?;
    scalars.extend(list_scalars("final", scalars.len(), json!(metrics)));
    write_scalars(&output_directory, &scalars)?;
    print_result(format!("{}: {metrics}", args.data.get_label()));
    tracing::info!(
        "the model is in {}",
        escape_controls(model_directory.get_path().display())
    );
    Ok(())
}
