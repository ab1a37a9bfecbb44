//! Finds finished runs, and reads what a comparison needs of each `metrics.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fed_biometrics::RecognitionMetrics;
use serde::Deserialize;
use serde_json::{Value, json};
use walkdir::WalkDir;

const FILE_NAME: &str = "metrics.json";
/// A run of 10,000 rounds has about 2 MB.
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_VERSION: u32 = 1;

/// By dotted key.
pub type Settings = BTreeMap<String, Value>;

/// A finished run of `fed-sim run` or `fed-sim train`.
pub struct RunRecord {
    pub directory: PathBuf,
    pub seed: u64,
    /// Everything but the seed that decides the result.
    pub settings: Settings,
    pub metrics: Value,
}

#[derive(Deserialize)]
struct Header {
    #[serde(alias = "format")]
    version: u32,
    seed: u64,
    #[serde(rename = "final")]
    finished: Option<RecognitionMetrics>,
}

impl RunRecord {
    /// Reads every run in or under `paths`, once.
    pub fn find_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let (mut records, mut visited) = (Vec::new(), BTreeSet::new());
        for path in paths {
            let mut file_count = 0;
            for entry in WalkDir::new(path).sort_by_file_name() {
                let file = entry
                    .with_context(|| format!("cannot read {}", path.display()))?
                    .into_path();
                if file.is_file() && (file == *path || file.ends_with(FILE_NAME)) {
                    file_count += 1;
                    if visited.insert(file.canonicalize()?) {
                        let record = Self::read_file(&file);
                        records.extend(record.with_context(|| {
                            format!("cannot read the run's metrics in {}", file.display())
                        })?);
                    }
                }
            }
            ensure!(
                file_count > 0,
                "{} contains no {FILE_NAME}; name the --out directory of a run or of a sweep",
                path.display()
            );
        }
        ensure!(
            !records.is_empty(),
            "none of the {} runs has final metrics",
            visited.len()
        );
        Ok(records)
    }

    /// `None` if the run has no final metrics.
    fn read_file(file: &Path) -> Result<Option<Self>> {
        let metrics: Value =
            serde_json::from_slice(&fed_storage::read_bounded(file, MAX_FILE_BYTES)?)?;
        let header = Header::deserialize(&metrics)?;
        fed_storage::check_version(header.version, MAX_VERSION)?;
        let directory = fed_storage::get_parent_directory(file).to_owned();
        if header.finished.is_none() {
            tracing::warn!(
                event = "run_skipped",
                "{} is skipped: the run has not finished, or is one of fed-server, which has no test data",
                directory.display()
            );
            return Ok(None);
        }
        let settings = collect_settings(&metrics, &directory);
        Ok(Some(Self {
            directory,
            seed: header.seed,
            settings,
            metrics,
        }))
    }

    pub fn get_number(&self, pointer: &str) -> Option<f64> {
        self.metrics.pointer(pointer)?.as_f64()
    }

    /// The points (round, `metric`) of the scored rounds. Round 0 is the initial model.
    pub fn list_round_values(&self, metric: &str) -> Vec<(f64, f64)> {
        let rounds = self.metrics["rounds"].as_array().into_iter().flatten();
        let evaluations = (0..).zip(std::iter::once(&self.metrics["initial"]).chain(rounds));
        (evaluations
            .filter_map(|(round, values)| Some((f64::from(round), values[metric].as_f64()?))))
        .collect()
    }

    pub fn list_det_points(&self) -> Vec<(f64, f64)> {
        Vec::deserialize(&self.metrics["det_curve"]).unwrap_or_default()
    }
}

fn collect_settings(metrics: &Value, directory: &Path) -> Settings {
    let is_central = metrics.get("recipe").is_some();
    let config = &metrics[if is_central { "recipe" } else { "config" }];
    let mut settings = Settings::new();
    flatten_value("", config, &mut settings);
    let ignored_prefixes: &[&str] = match is_central {
        true => &["federation.deadlines.", "simulation."],
        false => &["federation.deadlines."],
    };
    settings.retain(|key, _| {
        !ignored_prefixes
            .iter()
            .any(|prefix| key.starts_with(prefix))
    });
    let get_first = |pointers: &[&str]| {
        pointers
            .iter()
            .find_map(|pointer| metrics.pointer(pointer))
            .cloned()
    };
    let data_digest = get_first(&["/data/digest", "/data_digest"]);
    let other_inputs = [
        (
            "command",
            Some(json!(if is_central { "train" } else { "run" })),
        ),
        // Release 0.1.0 recorded too little to tell whether two runs have the same inputs.
        (
            "directory",
            data_digest
                .is_none()
                .then(|| json!(directory.to_string_lossy())),
        ),
        ("data", data_digest),
        ("probes", get_first(&["/data/probes_digest"])),
        ("holdout", get_first(&["/data/holdout_fraction"])),
        (
            "initial_model",
            get_first(&["/data/model_digest", "/model_digest"]),
        ),
        ("program_version", get_first(&["/program_version"])),
    ];
    for (key, value) in other_inputs {
        flatten_value(key, &value.unwrap_or_default(), &mut settings);
    }
    settings
}

fn flatten_value(key: &str, value: &Value, settings: &mut Settings) {
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                flatten_value(
                    format!("{key}.{name}").trim_start_matches('.'),
                    value,
                    settings,
                );
            }
        }
        Value::Null => {}
        value => drop(settings.insert(key.into(), value.clone())),
    }
}
