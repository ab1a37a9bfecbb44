//! The inputs that all experiments share: the corpus, its train/test split and the run configs.

use anyhow::{Result, ensure};
use fed_config::RunConfig;
use fed_datasets::Partition;
use fed_keystrokes::Corpus;
use fed_model::Model;

use super::analysis::probes::Probes;
use super::experiment::{Experiment, Method};
use super::trial::TrialInputs;

pub struct ExperimentContext {
    pub name: String,
    pub corpus_digest: String,
    pub corpus: Corpus,
    pub train: Corpus,
    pub test: Corpus,
    pub probes: Probes,
    /// The config of the paper's methods, from `--config`.
    pub paper_config: RunConfig,
    pub default_config: RunConfig,
}

impl ExperimentContext {
    pub fn new(
        name: String,
        mut corpus: Corpus,
        paper_config: RunConfig,
        default_config: RunConfig,
    ) -> Result<Self> {
        let total_user_count = corpus.users.len();
        corpus.users.retain(|user| user.samples.len() >= 2);
        let user_count = corpus.users.len();
        ensure!(
            user_count >= 2,
            "{name} has {user_count} users with at least 2 samples (one for training, one for testing); at least 2 such users are required"
        );
        if user_count < total_user_count {
            tracing::warn!(
                skipped_users = total_user_count - user_count,
                "skipped users with only one sample"
            );
        }
        let (train, test) = corpus.split_by_time();
        let (corpus_digest, probes) = (
            crate::run::hash_corpus(&corpus).to_hex(),
            Probes::new(&test),
        );
        Ok(Self {
            name,
            corpus_digest,
            corpus,
            train,
            test,
            probes,
            paper_config,
            default_config,
        })
    }

    /// Returns the config that trains the model of `method`, or of its dependency.
    pub fn build_config(&self, method: Method) -> Option<RunConfig> {
        let trained_method = method
            .get_dependency()
            .map_or(method, |dependency| dependency.1);
        let mut config = self.default_config.clone();
        if trained_method != Method::Default {
            config = self.paper_config.clone();
            (config.model.timing, config.federation.partition) =
                trained_method.get_backbone_variant()?;
        }
        // A small corpus yields fewer clients, but secure aggregation still needs its minimum cohort.
        let min_cohort_size = fed_application::get_min_client_count(&config) as f64;
        let federation = &mut config.federation;
        federation.clients = federation.clients.min(match federation.partition {
            Partition::User => self.train.users.len(),
            _ => self.train.count_samples(),
        });
        if (federation.compute_cohort_size() as f64) < min_cohort_size {
            federation.fraction = (min_cohort_size / federation.clients as f64).min(1.0);
        }
        Some(config)
    }

    pub fn build_trial_inputs(&self, Experiment(_, method): Experiment) -> Result<TrialInputs> {
        let config = self.build_config(method);
        let is_pretrained = config
            .as_ref()
            .is_some_and(|config| config.model.pretrained);
        Ok(TrialInputs {
            program_version: env!("CARGO_PKG_VERSION").into(),
            corpus_digest: self.corpus_digest.clone(),
            config: config.as_ref().map(RunConfig::to_toml),
            pretrained_digest: is_pretrained
                .then(|| Model::load_pretrained()?.compute_digest())
                .transpose()?,
        })
    }
}
