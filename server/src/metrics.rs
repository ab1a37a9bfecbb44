//! `metrics.json`. Users' scripts rely on these names.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use fed_application::{ErrorRates, build_resolved_config};
use fed_biometrics::RecognitionMetrics;
use fed_cli::print_result;
use fed_config::RunConfig;
use fed_federation::RunContext;
use fed_federation::server::{NoResult, PublishedModel, StepOutcome, Validation, describe_step};
use fed_secagg::Step;
use fed_shell::{escape_controls, format_command_with};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cost::Cost;
use crate::status::PrivacySpent;
use crate::tensorboard::{Scalar, list_scalars};

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Metrics {
    pub version: u32,
    /// The release that started the run. Release 0.1.0 recorded neither this, `config` nor `data`.
    pub program_version: Option<String>,
    pub seed: u64,
    /// The resolved run config. It stays JSON, since a later release may have other keys.
    #[serde(default)]
    pub config: Value,
    /// Only the simulator sees the data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<DataProvenance>,
    pub secure_aggregation: bool,
    /// The number of values in one delta.
    pub trainable_weights: usize,
    pub rounds: Vec<RoundMetrics>,
    /// `None` until that step, and if the config has none.
    pub closing: Option<FinalStepMetrics>,
    /// `None` until that step, and if the config has none.
    pub validation: Option<Validation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privacy: Option<PrivacySpent>,
    /// Only the simulator has data to evaluate on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial: Option<RecognitionMetrics>,
    /// Of the published model.
    #[serde(rename = "final", skip_serializing_if = "Option::is_none")]
    pub finished: Option<RecognitionMetrics>,
    /// Only with the simulator's `--holdout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdout: Option<HoldoutMetrics>,
    /// Only with `simulation.attack = "impersonate"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impostor: Option<ImpostorMetrics>,
    /// Pairs of a false accept rate and a false reject rate: of `final`, and until then of `initial`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub det_curve: Vec<(f64, f64)>,
}

/// The inputs of a simulated run, besides its config and seed.
#[derive(Clone, Serialize, Deserialize)]
pub struct DataProvenance {
    pub name: String,
    pub digest: String,
    pub probes_digest: Option<String>,
    pub holdout_fraction: Option<f64>,
    /// Of the weights of `--model`.
    pub model_digest: Option<String>,
    /// At most `federation.clients`, because no client is empty.
    #[serde(rename = "clients")]
    pub client_count: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ImpostorMetrics {
    pub user: String,
    pub initial: ImpostorAcceptance,
    /// Of the published model.
    #[serde(rename = "final")]
    pub finished: Option<ImpostorAcceptance>,
}

/// Fractions of the impostor's test samples that are accepted as another user's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ImpostorAcceptance {
    /// The mean over the attack's victims.
    pub acceptance: f64,
    /// For the victim whose profile accepts the most.
    pub worst_profile: f64,
}

/// Of the users who never take part, scored against each other.
#[derive(Clone, Serialize, Deserialize)]
pub struct HoldoutMetrics {
    #[serde(rename = "users")]
    pub user_count: usize,
    pub initial: HoldoutEvaluation,
    /// Of the published model.
    #[serde(rename = "final")]
    pub finished: Option<HoldoutEvaluation>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HoldoutEvaluation {
    #[serde(flatten)]
    pub recognition: RecognitionMetrics,
    /// Fractions of trials, at `verify`'s default threshold.
    pub false_accepts: f64,
    pub false_rejects: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RoundMetrics {
    /// From 1.
    pub round: u32,
    /// The number of clients in the sum; 0 if the round has no result.
    pub clients: usize,
    #[serde(flatten)]
    pub cost: Cost,
    /// `None` if `federation.totals` is off, or if differential privacy noise dominates it.
    pub loss: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eer: Option<f64>,
    /// Whether `accuracy` and `eer` come from a subset of the samples.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

/// The population statistics step and the validation step together.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FinalStepMetrics {
    /// The number of clients in the population statistics.
    pub clients: usize,
    #[serde(flatten)]
    pub cost: Cost,
    /// Of the published model, as in [`Metrics::validation`].
    pub false_rejects: Option<f64>,
    /// Why the population statistics were skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// Why one of the two steps has no result. The run has then failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Metrics {
    pub(crate) fn new(context: &RunContext, trainable_weights: usize) -> Self {
        Self {
            version: VERSION,
            program_version: Some(env!("CARGO_PKG_VERSION").into()),
            seed: context.seed,
            config: RunConfig::parse(&context.app_config.text).map_or_else(
                |_| json!(context.app_config.key_material),
                |config| build_resolved_config(&config),
            ),
            data: None,
            secure_aggregation: context.settings.secure_aggregation,
            trainable_weights,
            rounds: Vec::new(),
            closing: None,
            validation: None,
            privacy: None,
            initial: None,
            finished: None,
            holdout: None,
            impostor: None,
            det_curve: Vec::new(),
        }
    }

    /// The curves for TensorBoard, with the round as the step. Later metrics only append to them.
    pub(crate) fn list_scalars(&self) -> Vec<Scalar> {
        let mut scalars = Vec::new();
        let mut add_fields =
            |prefix, step, fields| scalars.extend(list_scalars(prefix, step, fields));
        let initial =
            (self.initial).map(|test| json!({ "accuracy": test.accuracy, "eer": test.eer }));
        add_fields("test", 0, json!(initial));
        for (step, round) in (1..).zip(&self.rounds) {
            add_fields(
                "train",
                step,
                json!({ "loss": round.loss, "clients": round.clients }),
            );
            add_fields(
                "test",
                step,
                json!({ "accuracy": round.accuracy, "eer": round.eer }),
            );
            add_fields("cost", step, json!(round.cost));
        }
        let last_step = self.rounds.len();
        let validation = self
            .validation
            .as_ref()
            .map(Validation::get_published_metrics);
        add_fields("validation", last_step, json!(validation));
        add_fields("final", last_step, json!(self.finished));
        add_fields(
            "holdout",
            last_step,
            json!(self.holdout.as_ref().map(|holdout| holdout.finished)),
        );
        scalars
    }

    /// Prints the last lines of a run that has ended in `directory`. Fails if the run did.
    pub fn print_summary(&self, directory: &Path) -> Result<()> {
        check_model_files(directory)?;
        if let Some(closing) = &self.closing {
            print_result(format_args!("closing: {closing}"));
        }
        for (name, text) in self.describe_validation() {
            print_result(format_args!("{}: {text}", name.to_lowercase()));
        }
        if let Some(metrics) = &self.finished {
            print_result(format_args!("final: {metrics}"));
        }
        if let Some(evaluation) = self.holdout.as_ref().and_then(|holdout| holdout.finished) {
            print_result(format_args!("holdout final: {evaluation}"));
        }
        if let Some(ImpostorMetrics {
            user,
            initial,
            finished: Some(finished),
        }) = &self.impostor
        {
            print_result(format_args!(
                "impostor {}: accepted {:.1}% before the run, and {:.1}% after it",
                escape_controls(user),
                initial.acceptance * 100.0,
                finished.acceptance * 100.0
            ));
        }
        if let Some(privacy) = &self.privacy {
            print_result(format_args!("privacy: {}", describe_privacy_spent(privacy)));
        }
        self.check_completion(directory)?;
        print_result(format_args!(
            "results are in {}",
            escape_controls(directory.display())
        ));
        Ok(())
    }

    /// Fails if the run that has ended in `directory` lacks its model or the result of a step.
    pub fn check_completion(&self, directory: &Path) -> Result<()> {
        check_model_files(directory)?;
        if let Some(error) = self
            .closing
            .as_ref()
            .and_then(|closing| closing.error.as_ref())
        {
            bail!(
                "{error}. The results in {} lack that step. To start again: {}",
                directory.display(),
                format_command_with(&[("--out", "NEW_DIR")])
            );
        }
        Ok(())
    }

    /// Labelled lines: each model's error rates, and which model is published.
    pub(crate) fn describe_validation(&self) -> Vec<(&'static str, String)> {
        let Some(validation) = &self.validation else {
            return Vec::new();
        };
        let note = if self.privacy.is_some() {
            " (estimates, with noise)"
        } else {
            ""
        };
        let describe_rates = |metrics| {
            let rates = ErrorRates::deserialize(metrics).ok()?;
            Some(format!(
                "false accepts {:.1}%, false rejects {:.1}%, EER {:.4}{note}",
                rates.false_accepts * 100.0,
                rates.false_rejects * 100.0,
                rates.eer
            ))
        };
        let published = match validation.published {
            PublishedModel::Final => "the final model".into(),
            PublishedModel::Initial => format!(
                "the initial model, because {}",
                validation.reason.as_deref().unwrap_or_default()
            ),
        };
        let lines = [
            (
                "Validation of the initial model",
                describe_rates(&validation.initial),
            ),
            (
                "Validation of the final model",
                describe_rates(&validation.trained),
            ),
            ("Published", Some(published)),
        ];
        (lines.into_iter())
            .filter_map(|(name, text)| Some((name, text?)))
            .collect()
    }

    pub(crate) fn record_outcome(&mut self, outcome: &StepOutcome, cost: Cost) {
        let (step, clients) = (outcome.step, outcome.client_count);
        if let Step::Round(round) = step {
            let (loss, accuracy, eer, estimated) = (outcome.loss, None, None, false);
            return (self.rounds).push(RoundMetrics {
                round,
                clients,
                cost,
                loss,
                accuracy,
                eer,
                estimated,
            });
        }
        let closing = self.closing.get_or_insert_default();
        closing.cost.seconds += cost.seconds;
        closing.cost.bytes_up += cost.bytes_up;
        closing.cost.bytes_down += cost.bytes_down;
        match &outcome.no_result {
            Some(NoResult::Failed(cause)) => {
                closing.error = Some(format!("{} has no result: {cause}", describe_step(step)));
            }
            Some(NoResult::Skipped(cause)) if step == Step::STATISTICS => {
                closing.skipped = Some(cause.clone())
            }
            _ => {}
        }
        if let Some(validation) = &outcome.validation {
            closing.false_rejects = ErrorRates::deserialize(validation.get_published_metrics())
                .ok()
                .map(|rates| rates.false_rejects);
            self.validation = Some(validation.clone());
        } else {
            closing.clients = clients;
        }
    }
}

fn check_model_files(directory: &Path) -> Result<()> {
    for name in ["config.json", "model.safetensors", "vocab.txt"] {
        let path = directory.join("model").join(name);
        ensure!(
            path.is_file(),
            "the run has finished, but {} is missing. Restore model/ from a backup or from a client, or start again: {}",
            path.display(),
            format_command_with(&[("--out", "NEW_DIR")])
        );
    }
    Ok(())
}

pub(crate) fn describe_privacy_spent(
    PrivacySpent {
        epsilon_spent,
        epsilon,
        delta,
    }: &PrivacySpent,
) -> String {
    format!("epsilon {epsilon_spent:.3} of {epsilon} is spent, at delta {delta}")
}

impl fmt::Display for RoundMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "round {}: {} clients, {}",
            self.round, self.clients, self.cost
        )?;
        if let Some(loss) = self.loss {
            write!(formatter, ", loss {loss:.4}")?;
        }
        if let (Some(accuracy), Some(eer)) = (self.accuracy, self.eer) {
            let note = if self.estimated { " (estimated)" } else { "" };
            write!(
                formatter,
                ", accuracy {:.2}%, EER {eer:.4}{note}",
                accuracy * 100.0
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for HoldoutEvaluation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}, false accepts {:.1}%, false rejects {:.1}%",
            self.recognition,
            self.false_accepts * 100.0,
            self.false_rejects * 100.0
        )
    }
}

impl fmt::Display for FinalStepMetrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} clients, {}", self.clients, self.cost)?;
        match &self.skipped {
            Some(cause) => write!(formatter, "; population statistics skipped: {cause}"),
            None => Ok(()),
        }
    }
}
