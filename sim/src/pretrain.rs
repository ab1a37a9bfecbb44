//! `fed-sim pretrain`: trains the pretrained model that the programs embed.

use std::path::PathBuf;

use fed_cli::print_result;
use fed_model::Model;
use fed_shell::escape_controls;
use fed_storage::ensure_no_results;
use fed_training::{Pretraining, PretrainingJob, Stage};

use crate::data::DataArgs;
use crate::progress::create_step_reporter;

/// Pretrain a user-independent keystroke encoder on a large corpus
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim pretrain --data POOL --out pretrained\n\nThe same command resumes a run that was stopped."
)]
pub struct Args {
    /// Output directory for checkpoints and the final model
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    config: fed_cli::ConfigArgs,
    /// Steps that train the key encoder alone
    #[arg(long, value_name = "N", default_value_t = 12_000)]
    steps: usize,
    /// Further steps that train BERT's two channels on top of it
    #[arg(long, value_name = "N", default_value_t = 500)]
    channel_steps: usize,
    /// Further steps that train the timing head [default: half of --steps]
    #[arg(long, value_name = "N")]
    timing_steps: Option<usize>,
    /// A model whose key encoder and timing head training starts from [default: random weights]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Crops in each step
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u16).range(2..=1024))]
    batch: u16,
    /// Peak learning rate, between the warm-up and the decay to zero
    #[arg(long, value_name = "RATE", default_value_t = 3e-3)]
    learning_rate: f32,
    /// Decoupled weight decay, applied to matrices
    #[arg(long, value_name = "RATE", default_value_t = 0.1)]
    weight_decay: f32,
    /// Dropout rate of the key encoder's states
    #[arg(long, value_name = "RATE", default_value_t = 0.1)]
    dropout: f32,
    /// The cosine margin
    #[arg(long, default_value_t = 0.2)]
    margin: f32,
    /// Seed of the weight initialization and of the crops
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    data: DataArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.config.load_config()?;
    if !args.out.join(Stage::Keys.get_checkpoint_name()).exists() {
        let output_names = ["model", "model-without-channels", "shipped.safetensors"];
        ensure_no_results(&args.out, &output_names)?;
    }
    let corpus = args.data.load_corpus()?;
    let mut step_reporters = ["key encoder", "channels", "timing head"].map(create_step_reporter);
    let settings = Pretraining {
        steps: args.steps,
        channel_steps: args.channel_steps,
        batch: args.batch,
        learning_rate: args.learning_rate,
        weight_decay: args.weight_decay,
        dropout: args.dropout,
        margin: args.margin,
        seed: args.seed,
    };
    let initial_model = args.model.as_deref().map(Model::load).transpose()?;
    let job = PretrainingJob {
        settings,
        timing_step_count: args.timing_steps.unwrap_or(args.steps / 2),
        initial_model: initial_model.as_ref(),
        run_config: &config,
        output_directory: &args.out,
    };
    let metrics = job.train_model(&corpus, &mut |stage, step| {
        step_reporters[stage as usize](step)
    })?;
    print_result(format!("held-out users of {}:", args.data.get_label()));
    for (name, metrics) in ["model", "model-without-channels"].iter().zip(metrics) {
        let path = escape_controls(args.out.join(name).display());
        print_result(format!("  {path}: {metrics}"));
    }
    Ok(())
}
