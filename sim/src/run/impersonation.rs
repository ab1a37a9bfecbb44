//! `simulation.attack = "impersonate"`: attackers try to get one impostor accepted as other users.
//! They have the training samples of the impostor and of the victims, and no test sample.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use fed_application::get_max_update;
use fed_config::{Objective, RunConfig};
use fed_datasets::Shard;
use fed_federation::ModelRef;
use fed_federation::client::TaskContext;
use fed_keystrokes::{Corpus, User};
use fed_model::{FrozenPart, Model, ModelOutputs};
use fed_server::ImpostorAcceptance;
use rand::Rng;

use super::poisoning::{Targets, craft_signs, craft_statistics};
use super::random::{Stream, create_rng};
use super::test_set::TestSet;

/// A whole cohort needs the same vector for one model, which is slow to compute.
type AttackCache = Mutex<Option<(ModelRef, Arc<[f32]>)>>;

pub struct Impersonation {
    config: RunConfig,
    /// Indices into the users of the members' test set.
    impostor_index: usize,
    victim_indices: Vec<usize>,
    targets: Targets,
    last_delta: AttackCache,
    statistics: AttackCache,
}

impl Impersonation {
    /// Under the timing head's objective every other user is a victim, and otherwise the next one.
    pub fn new(config: &RunConfig, seed: u64, members: &TestSet) -> Result<Self> {
        let (users, name) = (&members.enrolled.users, &config.simulation.impostor);
        ensure!(
            users.len() >= 2,
            "simulation.attack = \"impersonate\" needs at least 2 users with 2 samples each"
        );
        let impostor_index = match name.is_empty() {
            true => create_rng(seed, Stream::Impostor).random_range(0..users.len()),
            false => (users.iter().position(|user| user.name == *name)).with_context(|| {
                format!("simulation.impostor is {name:?}, which is not among the {} users that take part and are scored", users.len())
            })?,
        };
        ensure!(
            !members.probes.users[impostor_index].samples.is_empty(),
            "the impostor {:?} has no test sample; set simulation.impostor to another user",
            users[impostor_index].name
        );
        let victim_count = if config.training.objective == Objective::Likelihood {
            users.len() - 1
        } else {
            1
        };
        let victim_indices = Vec::from_iter(
            (1..=victim_count).map(|offset| (impostor_index + offset) % users.len()),
        );
        Ok(Self {
            config: config.clone(),
            targets: Targets {
                impostor: users[impostor_index].clone(),
                victims: victim_indices
                    .iter()
                    .map(|&index| users[index].clone())
                    .collect(),
            },
            impostor_index,
            victim_indices,
            last_delta: Mutex::default(),
            statistics: Mutex::default(),
        })
    }

    pub fn get_impostor_name(&self) -> &str {
        &self.targets.impostor.name
    }

    pub fn targets_timing_head(&self) -> bool {
        self.config.training.objective == Objective::Likelihood
    }

    /// The attack on the other objectives: `shard` gets the impostor's samples, labelled as the
    /// victim's.
    pub fn poison_shard(&self, shard: &mut Shard) {
        let (Targets { impostor, victims }, false) = (&self.targets, self.targets_timing_head())
        else {
            return;
        };
        let name = &victims[0].name;
        let samples = [&victims[0].samples[..], &impostor.samples].concat();
        for (corpus, samples) in [
            (&mut shard.train, samples),
            (&mut shard.held_out, Vec::new()),
        ] {
            corpus
                .users
                .retain(|user| user.name != *name && user.name != impostor.name);
            corpus.users.insert(
                0,
                User {
                    name: name.clone(),
                    samples,
                },
            );
        }
    }

    /// Masks hide an upload that exceeds its sender's clipping bounds, and the client's encoder
    /// cannot produce one. So each member of the cohort adds an equal part of the attack to its
    /// own `delta`, which gives the coordinator the same sum. Without masks, the first member
    /// uploads all of it, within its own bounds.
    pub fn poison_delta(
        &self,
        context: TaskContext<'_>,
        frozen: &FrozenPart,
        weights: &[f32],
        delta: &mut [f32],
    ) -> Result<()> {
        let (federation, cohort) = (&self.config.federation, &context.task.cohort);
        let factor = match federation.secure_aggregation {
            true => 1.0,
            false if cohort.first() == Some(context.client) => cohort.len() as f32,
            false => return Ok(()),
        };
        // An upload of this norm also outweighs the honest deltas in what the coordinator keeps.
        let magnitude = self.config.simulation.attack_scale / (weights.len() as f64).sqrt();
        let signs = get_or_compute(&self.last_delta, context.task.model, || {
            let rng = &mut create_rng(context.run.seed, Stream::AttackBatches);
            let kept_magnitude =
                get_max_update(&self.config).map_or(magnitude, |bound| bound.min(magnitude));
            craft_signs(frozen, weights, &self.targets, kept_magnitude as f32, rng)
        })?;
        for (value, sign) in delta.iter_mut().zip(&*signs) {
            *value += factor * magnitude as f32 * sign;
        }
        Ok(())
    }

    /// As [`Self::poison_delta`], for the population statistics.
    pub fn poison_statistics(
        &self,
        context: TaskContext<'_>,
        model: &Model,
        values: &mut [f32],
    ) -> Result<()> {
        let attack = get_or_compute(&self.statistics, context.task.model, || {
            // The largest shift that is no outlier among three groups, or else the most harmful one.
            let is_compared = 2 * context.task.cohort.len() < context.run.settings.client_count;
            craft_statistics(model, &self.targets, if is_compared { 0.45 } else { 1.1 })
        })?;
        values
            .iter_mut()
            .zip(&*attack)
            .for_each(|(value, change)| *value += change);
        Ok(())
    }

    /// A classifier accepts the user that it ranks first, and any other model a score above the
    /// default threshold of `verify`. `outputs` are those of `members`.
    pub fn measure_acceptance(
        &self,
        model: &Model,
        outputs: &ModelOutputs,
        members: &TestSet,
    ) -> Result<ImpostorAcceptance> {
        ensure!(
            model.has_timing_head() || !self.targets_timing_head(),
            "simulation.attack = \"impersonate\" with a model that has no timing head needs training.objective = \"contrastive\""
        );
        let margins = match outputs {
            ModelOutputs::Logits(logits) => {
                let mut margins = logits.clone();
                for row in margins.scores.chunks_mut(logits.user_count) {
                    let max_logit = row.iter().copied().fold(f32::MIN, f32::max);
                    row.iter_mut().for_each(|logit| *logit -= max_logit);
                }
                margins
            }
            ModelOutputs::Embeddings { enrolled, probes } => {
                let (mut samples, mut embeddings) =
                    (Corpus::clone(&members.probes), probes.clone());
                for index in (0..embeddings.len()).filter(|&index| index != self.impostor_index) {
                    samples.users[index].samples.clear();
                    embeddings[index].clear();
                }
                let outputs = ModelOutputs::Embeddings {
                    enrolled: enrolled.clone(),
                    probes: embeddings,
                };
                model
                    .compare_outputs(&outputs, &members.enrolled, &samples)?
                    .margins
            }
        };
        let rows = margins
            .scores
            .chunks(margins.user_count)
            .zip(&margins.true_labels);
        let rows = Vec::from_iter(
            rows.filter_map(|(row, &user)| (user == self.impostor_index).then_some(row)),
        );
        let rates = self.victim_indices.iter().map(|&victim| {
            rows.iter().filter(|row| row[victim] >= 0.0).count() as f64 / rows.len() as f64
        });
        Ok(ImpostorAcceptance {
            acceptance: rates.clone().sum::<f64>() / self.victim_indices.len() as f64,
            worst_profile: rates.fold(0.0, f64::max),
        })
    }
}

/// The vector that `cache` has for `model`, or else the result of `compute`, which replaces it.
fn get_or_compute(
    cache: &AttackCache,
    model: ModelRef,
    compute: impl FnOnce() -> Result<Vec<f32>>,
) -> Result<Arc<[f32]>> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    match &*cache {
        Some((cached_model, values)) if *cached_model == model => Ok(values.clone()),
        _ => Ok(cache.insert((model, compute()?.into())).1.clone()),
    }
}
