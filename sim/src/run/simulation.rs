//! Partitions a corpus among clients, and runs them with their coordinator.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fed_application::{build_app_config, build_resolved_config, get_min_client_count};
use fed_client::{Address, Client, KeystrokeClientApp, PrivacyPolicy, Process, ProcessSettings};
use fed_config::{Attack, Partition, RunConfig};
use fed_credentials::LoopbackSecret;
use fed_datasets::Shard;
use fed_federation::{ClientId, Digest};
use fed_keystrokes::{Corpus, Millis};
use fed_model::Model;
use fed_server::{
    Coordinator, DataProvenance, KeystrokeServerApp, Metrics, Milestone, Observer, RunOptions,
    SimulatedDataset, Tls,
};
use serde_json::Value;
use tokio::task::JoinSet;

use super::conditions::{Conditions, SimulatedClientApp};
use super::evaluator::Evaluator;
use super::impersonation::Impersonation;
use super::test_set::SimulationData;

/// A federation that has locked its output directory. Opening a directory again resumes its run.
pub struct Simulation {
    config: RunConfig,
    coordinator: Coordinator,
    server_app: Arc<KeystrokeServerApp>,
    clients: Vec<Client<SimulatedClientApp>>,
    evaluator: Evaluator,
    /// Has the requested number of clients, so that it is the same for all seeds.
    requested_config: Value,
    provenance: DataProvenance,
}

impl Simulation {
    /// `name` is the corpus's name in the report.
    pub async fn open(
        options: RunOptions,
        corpus: &Corpus,
        name: String,
        status_address: Option<SocketAddr>,
    ) -> Result<Self> {
        let data = SimulationData {
            corpus,
            name,
            probes: None,
            holdout_fraction: None,
        };
        Self::open_with_data(options, data, status_address).await
    }

    /// As [`Self::open`], with probes or held-out users.
    pub async fn open_with_data(
        mut options: RunOptions,
        data: SimulationData<'_>,
        status_address: Option<SocketAddr>,
    ) -> Result<Self> {
        ensure!(
            data.holdout_fraction.is_none() || !options.config.shares_classifier(),
            "--holdout needs an embedding model: with objective = \"classifier\", the model scores only the users that it was trained on"
        );
        let (corpus, members, holdout) =
            data.split_users(options.seed, &options.config.simulation)?;
        let labels: Arc<[String]> = corpus.list_user_names().into();
        let shards = partition_corpus(&options, &corpus, &labels)?;
        let client_count = shards.len();
        let requested_config = build_resolved_config(&options.config);
        options.config.federation.clients = client_count;
        let provenance = DataProvenance {
            name: data.name,
            digest: hash_corpus(data.corpus).to_hex(),
            probes_digest: data.probes.map(|probes| hash_corpus(probes).to_hex()),
            holdout_fraction: data.holdout_fraction,
            model_digest: (options.initial_model.as_deref())
                .map(Model::hash_weights_file)
                .transpose()?,
            client_count,
        };
        options.dataset = Some(SimulatedDataset {
            name: provenance.name.clone(),
            digest: provenance.digest.clone(),
            probes_digest: provenance.probes_digest.clone(),
            holdout_fraction: provenance.holdout_fraction,
        });
        let impersonation = (options.config.simulation.attack == Attack::Impersonate)
            .then(|| Impersonation::new(&options.config, options.seed, &members).map(Arc::new))
            .transpose()?;
        let ids = shards.iter().map(|shard| ClientId::new(&shard.id));
        let ids = ids.collect::<Result<Vec<_>, _>>()?;
        let conditions = Arc::new(Conditions::new(
            &options.config,
            options.seed,
            &ids,
            impersonation.clone(),
        ));
        // Both ends of each connection are in this process.
        fed_cli::raise_descriptor_limit(2 * client_count);
        let secret = LoopbackSecret::generate()?;
        let (mut coordinator_options, server_app) =
            options.build_coordinator_options(Tls::Loopback(secret.clone()))?;
        coordinator_options.status_address = status_address;
        let coordinator = Coordinator::open(coordinator_options).await?;
        let url = coordinator.get_address()?.to_string();
        let address = Address::with_loopback_secret(Some(&url), &secret)?;
        let clients = shards.into_iter().zip(ids).map(|(mut shard, id)| {
            if let Some(attack) = impersonation
                .as_ref()
                .filter(|_| conditions.is_attacker(&id))
            {
                attack.poison_shard(&mut shard);
            }
            let policy = PrivacyPolicy::from_config(&options.config);
            let splits = (shard.train, shard.held_out);
            let app =
                KeystrokeClientApp::new(&id, splits, labels.clone(), policy, client_count == 1);
            let conditions = conditions.clone();
            Client::new(id, address.clone(), SimulatedClientApp { app, conditions })
        });
        Ok(Self {
            clients: clients.collect(),
            evaluator: Evaluator::new(&options.config, members, holdout, impersonation),
            requested_config,
            provenance,
            config: options.config,
            coordinator,
            server_app,
        })
    }

    pub fn get_output_directory(&self) -> &Path {
        self.coordinator.get_output_directory()
    }

    /// Passes `report_line` the lines for the initial model and one for each round.
    pub async fn run_to_completion(
        self,
        mut report_line: impl FnMut(String) + Send + 'static,
    ) -> Result<Metrics> {
        let Self {
            config,
            coordinator,
            server_app,
            clients,
            mut evaluator,
            requested_config,
            provenance,
        } = self;
        let log_directory = coordinator.get_output_directory().join("state/ledgers");
        let process = Process::new(ProcessSettings {
            max_active_clients: config.federation.compute_cohort_size(),
            ..ProcessSettings::for_simulation(clients.len(), log_directory.clone())
        })?;
        let mut tasks = JoinSet::new();
        if !coordinator.is_finished() {
            tasks.extend(
                clients
                    .into_iter()
                    .map(|client| client.run_to_completion(process.clone())),
            );
        }
        let observer: Observer = Box::new(move |milestone, model, metrics| {
            if milestone == Milestone::Start {
                if metrics.data.is_none() {
                    metrics.config = requested_config.clone();
                    metrics.data = Some(provenance.clone());
                }
                let frozen = (server_app.get_frozen_part()?.clone(), config.clone());
                process.preload_frozen(model.digests.frozen, build_app_config(&config), frozen);
            }
            let lines = evaluator.record_metrics(&server_app, milestone, model, metrics)?;
            lines.into_iter().for_each(&mut report_line);
            Ok(())
        });
        let metrics = tokio::select! {
            biased;
            metrics = coordinator.run_to_completion(Some(observer)) => metrics?,
            Err(error) = wait_for_failure(&mut tasks) => return Err(error.context("a client failed")),
        };
        // These clients join no later run, so their participation logs are not needed.
        tasks.shutdown().await;
        std::fs::remove_dir_all(log_directory).ok();
        Ok(metrics)
    }
}

async fn wait_for_failure<T: 'static>(tasks: &mut JoinSet<Result<T>>) -> Result<()> {
    while let Some(result) = tasks.join_next().await {
        result??;
    }
    Ok(())
}

/// The shards that `fed-sim split` would write, without any that a client would reject.
fn partition_corpus(
    RunOptions { config, seed, .. }: &RunOptions,
    corpus: &Corpus,
    labels: &[String],
) -> Result<Vec<Shard>> {
    let requested = match (config.federation.partition, config.simulation.max_users) {
        (Partition::User, max_users @ 1..) => config.federation.clients.min(max_users),
        _ => config.federation.clients,
    };
    let (partition, alpha) = (
        config.federation.partition,
        config.federation.dirichlet_alpha,
    );
    let mut shards = Shard::partition_with_alpha(corpus, requested, partition, alpha, *seed)?;
    let mut last_error = None;
    shards.retain(|shard| {
        fed_training::check_shard(config, labels, &shard.train)
            .map_err(|error| last_error = Some(error))
            .is_ok()
    });
    let detail = last_error.map_or(String::new(), |error| {
        format!("; others have too little: {error}")
    });
    let (count, minimum) = (shards.len(), get_min_client_count(config).min(requested));
    ensure!(
        count >= minimum,
        "the data is enough for {count} clients, and this config needs {minimum}{detail}"
    );
    if count < requested {
        tracing::warn!("the data is enough for {count} of {requested} clients{detail}");
    }
    Ok(shards)
}

/// Identifies a corpus, so that a run does not resume on another.
pub fn hash_corpus(corpus: &Corpus) -> Digest {
    let encode_time = |time: Option<Millis>| time.map_or(u16::MAX, Millis::get).to_le_bytes();
    let mut bytes = Vec::new();
    for user in &corpus.users {
        bytes.extend(format!("{:?}{}", user.name, user.samples.len()).bytes());
        for sample in &user.samples {
            bytes.extend((sample.presses.len() as u64).to_le_bytes());
            for press in &sample.presses {
                bytes.push(press.key.0);
                bytes.extend([encode_time(press.hold), encode_time(press.flight)].as_flattened());
            }
        }
    }
    Digest::from_bytes(&bytes)
}
