//! Estimates the duration of the experiments that use the backbone, from a few timed steps.

use std::time::Instant;

use anyhow::Result;
use fed_keystrokes::{Corpus, User};
use fed_model::Model;
use fed_training::train_central;

use super::baselines::lstm;
use super::context::ExperimentContext;
use super::experiment::{Experiment, Setting};

const TIMED_STEPS: usize = 6;

/// Seconds per keystroke.
pub struct KeystrokeCost {
    training: f64,
    scoring: f64,
    embedding_layer: f64,
}

impl KeystrokeCost {
    pub fn measure(context: &ExperimentContext) -> Result<Self> {
        let mut config = context.paper_config.clone();
        config.central.epochs = 1;
        let stride = context
            .train
            .count_samples()
            .div_ceil(TIMED_STEPS * config.central.batch_size);
        let samples: Vec<_> = context
            .train
            .iter_samples()
            .step_by(stride)
            .cloned()
            .collect();
        let halves = samples
            .chunks(samples.len().div_ceil(2))
            .zip(context.train.list_user_names());
        let subset = Corpus {
            users: halves
                .map(|(samples, name)| User {
                    name,
                    samples: samples.to_vec(),
                })
                .collect(),
        };
        let keystroke_count = subset.count_keys() as f64;

        let model = Model::build_initial(&config, None, &subset.list_user_names(), 0)?;
        let (mut last_step_time, mut step_durations) = (Instant::now(), Vec::new());
        let model = train_central(model, &config, &subset, 0, &mut |_| {
            step_durations.push(std::mem::replace(&mut last_step_time, Instant::now()).elapsed())
        })?;
        // The median excludes the first step, which also allocates.
        step_durations.sort();
        let training = step_durations[(step_durations.len() - 1) / 2].as_secs_f64()
            * step_durations.len() as f64
            / keystroke_count;
        let start_time = Instant::now();
        model.compute_score_table(&subset, &subset)?;
        let scoring_duration = start_time.elapsed();
        model.embed_tokens(&subset.iter_samples().collect::<Vec<_>>())?;
        Ok(Self {
            training,
            scoring: scoring_duration.as_secs_f64() / keystroke_count,
            embedding_layer: (start_time.elapsed() - scoring_duration).as_secs_f64()
                / keystroke_count,
        })
    }

    /// Returns `None` for a method that does not use the backbone.
    pub fn estimate_seconds(
        &self,
        context: &ExperimentContext,
        Experiment(setting, method): Experiment,
    ) -> Option<f64> {
        let [train, test, probes] = [&context.train, &context.test, &context.probes.corpus]
            .map(|corpus| corpus.count_keys() as f64);
        if method.get_dependency().is_some() {
            return Some((lstm::EPOCHS as f64 * train + probes) * self.embedding_layer);
        }
        let config = method
            .get_backbone_variant()
            .and(context.build_config(method))?;
        let (epochs, evaluations) = match setting {
            Setting::Central => (config.central.epochs as f64, 0.0),
            Setting::Federated => {
                let (federation, local) = (&config.federation, &config.training);
                let (rounds, clients) = (f64::from(federation.rounds), federation.clients as f64);
                let max_epochs = (local.max_steps * local.batch_size) as f64 * clients
                    / context.train.count_samples() as f64;
                (
                    rounds * federation.compute_cohort_size() as f64 / clients
                        * max_epochs.min(local.epochs as f64),
                    rounds + 1.0,
                )
            }
        };
        Some(epochs * train * self.training + (evaluations * test + probes) * self.scoring)
    }
}

/// Formats `seconds` in the largest suitable unit.
pub fn format_duration(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{:.0} s", seconds.ceil()),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} hours", seconds / 3600.0),
    }
}
