//! Evaluates the model at each milestone, on samples that no client trains on.

use std::sync::Arc;

use anyhow::Result;
use fed_biometrics::{RecognitionMetrics, ScoreTable, Template};
use fed_config::RunConfig;
use fed_federation::ModelRef;
use fed_federation::server::{GlobalModel, PublishedModel};
use fed_keystrokes::{Corpus, User};
use fed_model::{Model, ModelOutputs, OutputCache};
use fed_server::{HoldoutMetrics, ImpostorMetrics, KeystrokeServerApp, Metrics, Milestone};

use super::impersonation::Impersonation;
use super::test_set::TestSet;
use crate::roc::{RocCurve, get_det_grid};

/// The number of enrolment keystrokes that are embedded again after a round that is not the last.
/// All of a large enrolment would take several times as long as the round.
const MAX_REEMBEDDED_KEYSTROKES: usize = 100_000;

/// The number of pairs of a test keystroke and a template that the timing head scores after a round.
const MAX_ROUND_COMPARISONS: usize = 2_000_000;

pub struct Evaluator {
    config: RunConfig,
    members: TestSet,
    holdout: Option<TestSet>,
    impersonation: Option<Arc<Impersonation>>,
    /// Used only if the rounds leave the embedding network unchanged.
    holdout_cache: OutputCache,
    last_outputs: Option<ModelOutputs>,
    /// The network for which `last_outputs` is exact. The finished model has the last round's.
    exact_for: Option<ModelRef>,
}

impl Evaluator {
    pub fn new(
        config: &RunConfig,
        members: TestSet,
        holdout: Option<TestSet>,
        impersonation: Option<Arc<Impersonation>>,
    ) -> Self {
        Self {
            config: config.clone(),
            members,
            holdout,
            impersonation,
            holdout_cache: OutputCache::default(),
            last_outputs: None,
            exact_for: None,
        }
    }

    /// Adds the evaluation to `metrics`, and returns the lines to print.
    pub fn record_metrics(
        &mut self,
        app: &KeystrokeServerApp,
        milestone: Milestone,
        global: GlobalModel<'_>,
        metrics: &mut Metrics,
    ) -> Result<Vec<String>> {
        let (model, network) = (
            app.build_model(global)?,
            global.digests.without_population(),
        );
        let is_last_round = metrics.rounds.len() >= self.config.federation.rounds as usize;
        let are_embeddings_frozen = model.get_trainable_set(&self.config).is_timing_head;
        let holdout_model =
            model.with_output_cache(are_embeddings_frozen.then_some(&self.holdout_cache));
        let mut lines = Vec::new();
        match (milestone, metrics.rounds.last_mut()) {
            (Milestone::Start, None) if metrics.initial.is_none() => {
                let evaluation = self.evaluate_exactly(&model, network, metrics)?;
                metrics.initial = Some(evaluation);
                lines.push(format!("initial: {evaluation}"));
                if let Some(holdout) = &self.holdout {
                    let initial = holdout.evaluate_with_decisions(&holdout_model)?;
                    lines.push(format!("holdout initial: {initial}"));
                    metrics.holdout = Some(HoldoutMetrics {
                        user_count: holdout.enrolled.users.len(),
                        initial,
                        finished: None,
                    });
                }
            }
            (Milestone::RoundEnd, Some(round))
                if !round
                    .round
                    .is_multiple_of(self.config.simulation.eval_interval) =>
            {
                lines.push(round.to_string());
            }
            (Milestone::RoundEnd, Some(round)) => {
                let outputs = self.take_outputs(&model, network, is_last_round)?;
                let stride = self.compute_probe_stride(&model);
                let evaluation = self
                    .score_outputs(&model, outputs, stride)?
                    .compute_metrics();
                round.estimated = self.exact_for.is_none() || stride > 1;
                (round.accuracy, round.eer) = (Some(evaluation.accuracy), Some(evaluation.eer));
                lines.push(round.to_string());
            }
            (Milestone::Finish, _) if metrics.finished.is_none() => {
                let is_initial = (metrics.validation.as_ref())
                    .is_some_and(|validation| validation.published == PublishedModel::Initial);
                metrics.finished = match is_initial {
                    true => metrics.initial,
                    false => Some(self.evaluate_exactly(&model, network, metrics)?),
                };
                if let Some(impostor) = &mut metrics.impostor {
                    impostor.finished.get_or_insert(impostor.initial);
                }
                if let Some((recorded, holdout)) =
                    metrics.holdout.as_mut().zip(self.holdout.as_ref())
                {
                    recorded.finished = Some(match is_initial {
                        true => recorded.initial,
                        false => holdout.evaluate_with_decisions(&holdout_model)?,
                    });
                }
            }
            _ => {}
        }
        Ok(lines)
    }

    /// Of the initial or the finished model. Also records its DET curve and the impostor's acceptance.
    fn evaluate_exactly(
        &mut self,
        model: &Model,
        network: ModelRef,
        metrics: &mut Metrics,
    ) -> Result<RecognitionMetrics> {
        let outputs = self.take_outputs(model, network, true)?;
        if let Some(attack) = &self.impersonation {
            let acceptance = attack.measure_acceptance(model, &outputs, &self.members)?;
            match &mut metrics.impostor {
                Some(impostor) => impostor.finished = Some(acceptance),
                None => {
                    let (user, initial, finished) =
                        (attack.get_impostor_name().into(), acceptance, None);
                    metrics.impostor = Some(ImpostorMetrics {
                        user,
                        initial,
                        finished,
                    });
                }
            }
        }
        let table = self.score_outputs(model, outputs, 1)?;
        metrics.det_curve = get_det_grid()
            .zip(RocCurve::new(&table).compute_det_curve())
            .collect();
        Ok(table.compute_metrics())
    }

    /// The outputs of `model`, whose digests are `network`: cached, estimated unless `is_exact`, or new.
    fn take_outputs(
        &mut self,
        model: &Model,
        network: ModelRef,
        is_exact: bool,
    ) -> Result<ModelOutputs> {
        let TestSet { enrolled, probes } = &self.members;
        let stride = enrolled.count_keys().div_ceil(MAX_REEMBEDDED_KEYSTROKES);
        let are_embeddings_frozen = model.get_trainable_set(&self.config).is_timing_head;
        let is_cache_exact = self.exact_for.replace(network) == Some(network);
        match self.last_outputs.take() {
            Some(outputs) if is_cache_exact || are_embeddings_frozen => Ok(outputs),
            Some(earlier @ ModelOutputs::Embeddings { .. }) if !is_exact && stride > 1 => {
                self.exact_for = None;
                self.estimate_outputs(model, earlier, stride)
            }
            _ => Ok(model.compute_corpus_outputs(enrolled, probes)?),
        }
    }

    fn compute_probe_stride(&self, model: &Model) -> usize {
        let TestSet { enrolled, probes } = &self.members;
        match model.has_timing_head() && !model.is_classifier() {
            true => (probes.count_keys() * enrolled.users.len()).div_ceil(MAX_ROUND_COMPARISONS),
            false => 1,
        }
    }

    /// Scores every `stride`th test sample, and caches `outputs`.
    fn score_outputs(
        &mut self,
        model: &Model,
        outputs: ModelOutputs,
        stride: usize,
    ) -> Result<ScoreTable> {
        let TestSet { enrolled, probes } = &self.members;
        let table = match self.last_outputs.insert(outputs) {
            ModelOutputs::Embeddings {
                enrolled: enrolled_outputs,
                probes: probe_outputs,
            } if stride > 1 => {
                let outputs = ModelOutputs::Embeddings {
                    enrolled: enrolled_outputs.clone(),
                    probes: subsample_groups(probe_outputs.iter(), stride).collect(),
                };
                let samples =
                    subsample_groups(probes.users.iter().map(|user| &user.samples), stride);
                let users = probes
                    .users
                    .iter()
                    .zip(samples)
                    .map(|(user, samples)| User {
                        name: user.name.clone(),
                        samples,
                    });
                model.score_outputs(
                    &outputs,
                    enrolled,
                    &Corpus {
                        users: users.collect(),
                    },
                )?
            }
            outputs => model.score_outputs(outputs, enrolled, probes)?,
        };
        Ok(table)
    }

    /// Embeds every test sample and every `stride`th enrolment sample, and shifts each user's
    /// `earlier` outputs by the mean change of those.
    fn estimate_outputs(
        &self,
        model: &Model,
        earlier: ModelOutputs,
        stride: usize,
    ) -> Result<ModelOutputs> {
        let subsampled = self.members.enrolled.users.iter().map(|user| User {
            name: user.name.clone(),
            samples: user.samples.iter().step_by(stride).cloned().collect(),
        });
        let mut outputs = model.compute_corpus_outputs(
            &Corpus {
                users: subsampled.collect(),
            },
            &self.members.probes,
        )?;
        if let (
            ModelOutputs::Embeddings { enrolled, .. },
            ModelOutputs::Embeddings {
                enrolled: before, ..
            },
        ) = (&mut outputs, earlier)
        {
            for (outputs, mut all) in enrolled.iter_mut().zip(before) {
                let new_mean = Template::from_unordered_embeddings(&*outputs).mean;
                let old_mean = Template::from_unordered_embeddings(all.iter().step_by(stride)).mean;
                for output in &mut all {
                    for ((value, new), old) in
                        output.vector.iter_mut().zip(&new_mean).zip(&old_mean)
                    {
                        *value += new - old;
                    }
                }
                *outputs = all;
            }
        }
        Ok(outputs)
    }
}

/// Keeps every `stride`th item, counted across all `groups`.
fn subsample_groups<'a, T: Clone + 'a>(
    groups: impl Iterator<Item = &'a Vec<T>>,
    stride: usize,
) -> impl Iterator<Item = Vec<T>> {
    let mut indices = 0..;
    groups.map(move |items| {
        let kept = items
            .iter()
            .zip(&mut indices)
            .filter(|(_, index)| index % stride == 0);
        kept.map(|(item, _)| item.clone()).collect()
    })
}

#[cfg(test)]
mod tests {
    use fed_keystrokes::Synthetic;

    use super::*;

    #[test]
    fn an_estimate_is_exact_if_each_users_outputs_shift_uniformly() {
        let generator = Synthetic {
            users: 3,
            samples_per_user: 10..=10,
            ..Synthetic::default()
        };
        let (evaluator, model) = (
            Evaluator::new(
                &RunConfig::default(),
                TestSet::new(&generator.generate(), None),
                None,
                None,
            ),
            Model::load_pretrained().unwrap(),
        );
        let mut outputs = model
            .compute_corpus_outputs(&evaluator.members.enrolled, &evaluator.members.probes)
            .unwrap();
        let scores =
            |outputs: &ModelOutputs| model.get_scorer().score_outputs(outputs).unwrap().scores;
        let exact = scores(&outputs);
        let error = |outputs: &ModelOutputs| {
            let errors = scores(outputs)
                .into_iter()
                .zip(&exact)
                .map(|(a, b)| (a - b).abs());
            errors.fold(0.0, f32::max)
        };
        let ModelOutputs::Embeddings { enrolled, .. } = &mut outputs else {
            panic!("the pretrained model gives embeddings");
        };
        for (user, outputs) in enrolled.iter_mut().enumerate() {
            outputs
                .iter_mut()
                .for_each(|output| output.vector[user] += 10.0);
        }
        assert!(error(&outputs) > 1.0);
        assert!(error(&evaluator.estimate_outputs(&model, outputs, 3).unwrap()) < 0.01);
    }
}
