//! `fed-sim calibrate`: fits a model's score fusion and threshold.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context;
use fed_cli::{Progress, print_result};
use fed_model::{CalibrationCorpus, ConditionErrors, Model};
use fed_shell::escape_controls;
use fed_storage::{AtomicWriter, ensure_no_results};
use fed_training::simulate_session;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::data::{DataArgs, ProbeArgs};

/// Typical of another keyboard in pretraining.
const SESSION_STRENGTH: f64 = 1.5;

const MODEL_DIRECTORY: &str = "model";
const PACKED_MODEL_FILE: &str = "shipped.safetensors";

/// Fit a model's score fusion and threshold, so that the target false accept rate holds on the data
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  fed-sim calibrate --data VISIT1 --probes VISIT2 VISIT3 --out calibrated\n\nUse users that the model was not trained on, who typed on the same equipment."
)]
pub struct Args {
    /// Output directory for the calibrated model
    #[arg(long, value_name = "DIR", required_unless_present = "check")]
    out: Option<PathBuf>,
    /// Fit nothing, and measure the model's own threshold under the same conditions
    #[arg(long, conflicts_with_all = ["out", "pack"])]
    check: bool,
    /// A model directory [default: the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// A further population, and its later visits, separated as in PATH; may be repeated
    #[arg(long, value_name = "CORPUS[:PROBES...]", requires = "data")]
    extra_data: Vec<OsString>,
    /// Also write the model as shipped.safetensors, in the format that the programs embed
    #[arg(long)]
    pack: bool,
    /// Print one JSON object per condition
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    probes: ProbeArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(output_directory) = &args.out {
        ensure_no_results(output_directory, &[MODEL_DIRECTORY, PACKED_MODEL_FILE])?;
    }
    let model = Model::load_or_pretrained(args.model.as_deref())?;
    let mut corpora = vec![load_corpus(&args.data, &args.probes)?];
    for list in &args.extra_data {
        let mut paths = std::env::split_paths(list);
        let data = DataArgs {
            data: paths.next(),
            ..args.data.clone()
        };
        corpora.push(load_corpus(
            &data,
            &ProbeArgs {
                probes: paths.collect(),
            },
        )?);
    }
    let progress = Progress::start("calibrating");
    let errors = match &args.out {
        Some(output_directory) => calibrate_model(&model, &corpora, output_directory, args.pack)?,
        None => model.check_calibration(&corpora)?,
    };
    drop(progress);
    if args.json {
        for errors in &errors {
            print_result(serde_json::to_string(errors)?);
        }
        return Ok(());
    }
    print_result("enrolment  probe  false accepts  worst profile  false rejects  population");
    errors.iter().map(format_row).for_each(print_result);
    if let Some(output_directory) = &args.out {
        let path = escape_controls(output_directory.join(MODEL_DIRECTORY).display());
        print_result(format!(
            "{path} was fitted to these trials; measure it on other users with --check"
        ));
    }
    Ok(())
}

fn calibrate_model(
    model: &Model,
    corpora: &[CalibrationCorpus],
    output_directory: &Path,
    should_pack: bool,
) -> anyhow::Result<Vec<ConditionErrors>> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let (model, errors) = model.calibrate_fusion(corpora, |presses| {
        simulate_session(presses, SESSION_STRENGTH, &mut rng)
    })?;
    model.save(&output_directory.join(MODEL_DIRECTORY))?;
    if should_pack {
        let path = output_directory.join(PACKED_MODEL_FILE);
        (AtomicWriter::new().write(&path, &model.serialize_pretrained()?))
            .with_context(|| format!("cannot write {}", escape_controls(path.display())))?;
    }
    Ok(errors)
}

fn load_corpus(data: &DataArgs, probes: &ProbeArgs) -> anyhow::Result<CalibrationCorpus> {
    let corpus = data.load_corpus()?;
    Ok(CalibrationCorpus {
        label: data.get_label(),
        probes: probes.load_probes(data, &corpus)?,
        data: corpus,
    })
}

fn format_row(errors: &ConditionErrors) -> String {
    let format_rate = |count: usize, total: usize| match total {
        0 => "-".into(),
        _ => format!("{:.2}%", 100.0 * count as f64 / total as f64),
    };
    format!(
        "{:>9}  {:>5}  {:>13}  {:>12.1}%  {:>13}  {}",
        errors
            .enrolment_keys
            .map_or("all".into(), |count| count.to_string()),
        errors.probe_keys,
        format_rate(errors.false_accepts, errors.impostor_trials),
        100.0 * errors.worst_profile_far,
        format_rate(errors.false_rejects, errors.genuine_trials),
        errors.population
    )
}
