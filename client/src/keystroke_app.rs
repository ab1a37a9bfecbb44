//! The keystroke application on a client: what it computes on its own samples.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use fed_application::{HistogramLayout, build_app_config, build_settings};
use fed_biometrics::StatisticsSum;
use fed_config::RunConfig;
use fed_federation::client::{ClientApp, ClientUpdate, TaskContext};
use fed_federation::{AppConfig, ClientId, FederationSettings, RunContext, SeedDomain};
use fed_keystrokes::Corpus;
use fed_model::{FrozenPart, Model, OutputCache, SecretKey};
use fed_secagg::compute_quorum;
use fed_training::ValidationSet;

use crate::privacy_policy::PrivacyPolicy;

pub struct KeystrokeClientApp {
    train_split: Corpus,
    test_split: Corpus,
    /// Sent only under a shared classifier.
    labels: Arc<[String]>,
    policy: PrivacyPolicy,
    /// Derived from the client's name and training samples. It never leaves the process.
    key: SecretKey,
    is_only_client: bool,
}

impl KeystrokeClientApp {
    /// `is_only_client` says that the process has no other client, and so should minimise its memory.
    pub fn new(
        client: &ClientId,
        (train_split, test_split): (Corpus, Corpus),
        labels: Arc<[String]>,
        policy: PrivacyPolicy,
        is_only_client: bool,
    ) -> Self {
        let key = SecretKey::from_corpus(&train_split).derive_key(client.as_str().as_bytes());
        Self {
            train_split,
            test_split,
            labels,
            policy,
            key,
            is_only_client,
        }
    }

    fn derive_task_key(&self, context: TaskContext<'_>) -> SecretKey {
        let scope = context.task.compute_noise_scope(context.run);
        self.key.derive_key(scope.to_hex().as_bytes())
    }
}

impl ClientApp for KeystrokeClientApp {
    /// With the config that it was checked against.
    type Frozen = (FrozenPart, RunConfig);
    type Model = Model;

    fn parse_config(text: &str) -> Result<(FederationSettings, AppConfig)> {
        let config = RunConfig::parse(text)?;
        Ok((build_settings(&config), build_app_config(&config)))
    }

    fn decode_frozen(bytes: &[u8], config: &AppConfig) -> Result<Self::Frozen> {
        let config = RunConfig::parse(&config.text)?;
        Ok((FrozenPart::from_bytes(bytes, &config)?, config))
    }

    fn count_weights((frozen, _): &Self::Frozen) -> usize {
        frozen.count_trainable_weights()
    }

    fn build_model((frozen, _): &Self::Frozen, weights: &[f32]) -> Result<Model> {
        Ok(frozen.build_model(weights)?)
    }

    fn save_model(model: &Model, directory: &Path) -> Result<()> {
        Ok(model.save(directory)?)
    }

    fn train(
        &self,
        context: TaskContext<'_>,
        (frozen, config): &Self::Frozen,
        weights: &[f32],
    ) -> Result<ClientUpdate> {
        let TaskContext { run, task, client } = context;
        let key = run
            .settings
            .has_client_noise
            .then(|| self.derive_task_key(context));
        let seed = match key {
            Some(key) => key.derive_seed("training"),
            None => run.derive_seed(SeedDomain::Training, task.step, client),
        };
        let mut update =
            fed_training::train_locally(frozen, weights, config, &self.train_split, seed)?;
        if let Some(key) = key {
            fed_model::add_delta_noise(&mut update.delta, &key, compute_quorum(task.cohort.len()));
            // Each client's true count could be solved from the sums of many cohorts.
            update.example_count = run.settings.max_examples as usize;
        }
        Ok(ClientUpdate {
            metrics: run.settings.encode_loss(update.loss, update.example_count),
            values: update.delta,
            example_count: update.example_count,
        })
    }

    fn accept_run(&self, run: &RunContext) -> Result<()> {
        let config = RunConfig::parse(&run.app_config.text)?;
        self.policy.check_config(&config)?;
        fed_training::check_shard(&config, &self.labels, &self.train_split)?;
        // A classifier trains for long enough that reusing buffers matters more than memory.
        if self.is_only_client && !config.shares_classifier() {
            fed_model::enable_malloc_trimming();
        }
        Ok(())
    }

    fn get_labels(&self) -> &[String] {
        &self.labels
    }

    fn compute_fingerprint(&self) -> u64 {
        self.key.derive_seed("fingerprint")
    }

    fn compute_statistics(&self, context: TaskContext<'_>, model: &Model) -> Result<Vec<f32>> {
        let mut values = model.compute_statistics(&self.train_split)?;
        let min_survivors = compute_quorum(context.task.cohort.len());
        model.add_statistics_noise(&mut values, &self.derive_task_key(context), min_survivors);
        Ok(values)
    }

    fn count_statistics(model: &Model) -> usize {
        model.count_statistics() + StatisticsSum::TRAILER_LEN
    }

    fn apply_statistics(model: Model, statistics: &[f64], noise_std: f64) -> Result<Model> {
        Ok(model.with_statistics_sum(statistics, noise_std)?)
    }

    fn validate_models(
        &self,
        context: TaskContext<'_>,
        initial: &Model,
        trained: &Model,
    ) -> Result<Vec<f64>> {
        let trials = ValidationSet::new(&self.train_split, &self.test_split, &self.key);
        let config = RunConfig::parse(&context.run.app_config.text)?;
        let cache = (initial.get_trainable_set(&config).is_timing_head).then(OutputCache::default);
        let margins = [
            trials.compute_margins(&initial.with_output_cache(cache.as_ref()))?,
            trials.compute_margins(&trained.with_output_cache(cache.as_ref()))?,
        ];
        let margins = (margins.each_ref()).map(|model| [&model.genuine[..], &model.impostor[..]]);
        Ok(HistogramLayout::new(context.run.settings.privacy.is_some()).encode(margins))
    }

    fn finish_training(&self) {
        if self.is_only_client {
            fed_model::enable_malloc_trimming();
        }
    }
}
