//! A trial is one experiment run with one seed. This is its stored format, and statistics over seeds.

use fed_biometrics::RecognitionMetrics;
use serde::{Deserialize, Serialize};

use super::analysis::bootstrap::{compute_percentile_interval, metrics_to_array};
use super::analysis::tsne::Projection;
use super::experiment::Experiment;

/// The format version of a stored trial and of `results.json`.
pub const VERSION: u32 = 1;

/// Everything that determines a trial's result, besides the experiment and the seed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialInputs {
    /// The release that ran the trial. Later releases reuse the trial.
    #[serde(rename = "program")]
    pub program_version: String,
    #[serde(rename = "data")]
    pub corpus_digest: String,
    /// The run config, as TOML.
    #[serde(rename = "recipe")]
    pub config: Option<String>,
    #[serde(rename = "shipped_model")]
    pub pretrained_digest: Option<String>,
}

impl TrialInputs {
    /// Describes the first input that differs from `other`.
    pub fn describe_mismatch(&self, other: &Self) -> Option<&'static str> {
        let is_same_config = match (&self.config, &other.config) {
            (Some(config), Some(other)) => fed_config::is_same_config(config, other),
            (config, other) => config == other,
        };
        let comparisons = [
            (self.corpus_digest != other.corpus_digest, "different data"),
            (!is_same_config, "a different config"),
            (
                self.pretrained_digest != other.pretrained_digest,
                "a different pretrained model",
            ),
        ];
        comparisons
            .into_iter()
            .find_map(|(differs, description)| differs.then_some(description))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub experiment: Experiment,
    pub seed: u64,
    pub inputs: TrialInputs,
    pub seconds: f64,
    #[serde(rename = "figures")]
    pub metrics: RecognitionMetrics,
    /// The metrics of each bootstrap resample.
    pub resamples: Vec<[f32; 4]>,
    /// The FRR at each FAR of the DET grid, for the scores of `eer_closed`.
    pub det_curve: Vec<f64>,
    pub accuracy_by_length: Vec<(usize, f64)>,
    /// Starts with the initial model. Empty for a central method.
    pub accuracy_by_round: Vec<f64>,
    /// Empty unless the t-SNE plot shows this model.
    #[serde(rename = "map")]
    pub projection: Projection,
}

/// The trials of one experiment, sorted by seed. Never empty.
#[derive(Clone, Copy)]
pub struct TrialGroup<'a>(pub &'a [Trial]);

impl<'a> TrialGroup<'a> {
    /// `trials` must be sorted by experiment.
    pub fn group_by_experiment(trials: &'a [Trial]) -> Vec<Self> {
        trials
            .chunk_by(|a, b| a.experiment == b.experiment)
            .map(Self)
            .collect()
    }

    pub fn get_first(self) -> &'a Trial {
        &self.0[0]
    }

    pub fn average(self, value: impl Fn(&Trial) -> f64) -> f64 {
        self.0.iter().map(value).sum::<f64>() / self.0.len() as f64
    }

    pub fn average_metrics(self) -> RecognitionMetrics {
        let [accuracy, eer_closed, eer, eer_per_user] =
            [0, 1, 2, 3].map(|index| self.average(|trial| metrics_to_array(&trial.metrics)[index]));
        RecognitionMetrics {
            accuracy,
            eer_closed,
            eer,
            eer_per_user,
        }
    }

    /// Returns the 95% confidence interval of each metric's mean over the seeds.
    pub fn compute_intervals(self) -> [[f64; 2]; 4] {
        [0, 1, 2, 3].map(|index| {
            let average_resample =
                |resample: usize| self.average(|trial| trial.resamples[resample][index].into());
            compute_percentile_interval(
                (0..self.get_first().resamples.len())
                    .map(average_resample)
                    .collect(),
            )
        })
    }
}
