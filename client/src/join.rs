//! `fed-client --data`: one client for each shard.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fed_client::fleet::{FileLedger, FleetMember, Identity, MemberSettings};
use fed_client::{
    Address, Client, FleetDetected, KeystrokeClientApp, ModelOutput, PrivacyPolicy, Process,
    ProcessSettings,
};
use fed_credentials::{ClientCredentials, LoopbackSecret, derive_client_name};
use fed_datasets::{ReadOptions, Shard};
use fed_federation::{ClientId, Digest};
use tokio::task::JoinSet;

use crate::shard_host::ShardHost;

type KeystrokeClient = Client<KeystrokeClientApp>;

#[derive(clap::Args)]
pub struct JoinArgs {
    /// A shard, a directory of shards (one client each), or a file or directory of your own keystrokes
    #[arg(long, value_name = "SHARD", required = true)]
    data: Option<PathBuf>,
    /// The coordinator [default: the one in the credentials, or http://127.0.0.1:50051]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// A file from `fed-server invite`, or a directory with one for each shard
    #[arg(long, value_name = "FILE|DIR")]
    credentials: Option<PathBuf>,
    /// Save the finished model, or a fleet's current one, in DIR/model/ [default: a directory under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How long to keep trying when the coordinator cannot be reached
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    retry_for: u32,
    #[command(flatten)]
    policy: PrivacyPolicy,
    #[command(flatten)]
    reader: fed_cli::ReadArgs,
}

impl JoinArgs {
    pub fn join_federation(self) -> Result<()> {
        let data_directory = fed_storage::get_data_directory()?;
        let (clients, shard_ids) = self.build_clients(&data_directory)?;
        fed_cli::raise_descriptor_limit(clients.len());
        let progress = Arc::new(fed_cli::Progress::start("federation"));
        let process = Process::new(ProcessSettings {
            min_cohort_size: self.policy.min_cohort,
            retry_timeout: Duration::from_secs(self.retry_for.into()),
            ledger: Arc::new(FileLedger::open_default()?),
            model_output: self.get_model_output(),
            client_count: clients.len(),
            max_active_clients: clients.len(),
            progress: Arc::downgrade(&progress),
        })?;
        let directories = match fed_cli::run_until_signal(run_clients(clients, process)) {
            Ok(directories) => directories,
            Err(error) => {
                drop(progress);
                return self.join_fleet(&error.downcast()?, &shard_ids);
            }
        };
        for directory in directories {
            fed_cli::print_result(format_args!(
                "the finished model is in {}",
                fed_shell::escape_controls(directory.display())
            ));
        }
        Ok(())
    }

    fn get_data_path(&self) -> Result<&Path> {
        self.data.as_deref().context("--data is missing")
    }

    fn get_model_output(&self) -> ModelOutput {
        (self.out.clone()).map_or(ModelOutput::PerRun, ModelOutput::Directory)
    }

    /// Checks in with `fed-server serve` until a signal arrives, or until every member has failed.
    fn join_fleet(&self, fleet: &FleetDetected, shard_ids: &[String]) -> Result<()> {
        let mut data_paths = Shard::find_directories(self.get_data_path()?)?;
        if data_paths.is_empty() {
            data_paths.push(self.get_data_path()?.into());
        }
        let identities: Vec<_> = match &self.credentials {
            Some(path) => (ClientCredentials::find_for_shards(path, shard_ids)?.into_iter())
                .map(Identity::Credentials)
                .collect(),
            None => (shard_ids.iter().cloned())
                .map(|name| Identity::Loopback { name })
                .collect(),
        };
        let directory = self.get_model_output().get_directory(&fleet.fleet_id);
        let (mut members, saved_digest) = (Vec::<FleetMember>::new(), Arc::default());
        for (identity, data_path) in identities.into_iter().zip(data_paths) {
            let host = Arc::new(ShardHost {
                data_path,
                read_options: self.reader.to_options(),
                saved_digest: Arc::clone(&saved_digest),
            });
            let member = match members.first() {
                Some(first) => first.create_sibling(identity, host),
                None => {
                    let settings = MemberSettings {
                        identity,
                        server: self.server.clone(),
                        state_directory: directory.clone().unwrap_or_default(),
                        ledger: Arc::new(FileLedger::open_default()?),
                        policy: self.policy.clone(),
                        retry_timeout: Some(Duration::from_secs(self.retry_for.into())),
                        member_count: shard_ids.len(),
                    };
                    FleetMember::new(settings, host)
                }
            };
            members.push(member?);
        }
        tracing::info!(
            event = "fleet_joined",
            "the coordinator serves a fleet, so this client checks in until it is stopped"
        );
        fed_cli::run_until_stopped(run_members(members))
    }

    /// With each client's shard ID.
    fn build_clients(&self, data_directory: &Path) -> Result<(Vec<KeystrokeClient>, Vec<String>)> {
        let data = self.get_data_path()?;
        let shards = read_shards(data, &self.reader.to_options(), data_directory)?;
        let ids: Vec<_> = shards.iter().map(|(shard, _)| shard.id.clone()).collect();
        let server = self.server.as_deref();
        let identities: Vec<(String, Address)> = match &self.credentials {
            Some(path) => ClientCredentials::read_for_shards(path, &ids)?
                .iter()
                .map(|credentials| {
                    Ok((
                        credentials.get_name().into(),
                        Address::with_credentials(server, credentials)?,
                    ))
                })
                .collect::<Result<_>>()?,
            None => {
                let secret = LoopbackSecret::open(data_directory)?;
                let address = Address::with_loopback_secret(server, &secret)?;
                ids.iter().map(|id| (id.clone(), address.clone())).collect()
            }
        };
        let (mut used_ids, is_only_client) = (BTreeSet::new(), shards.len() == 1);
        let mut clients = Vec::new();
        for ((shard, labels), (name, address)) in shards.into_iter().zip(identities) {
            let id = ClientId::new(&name)?;
            ensure!(
                used_ids.insert(id.clone()),
                "two shards in {} are both {id}, and one identity counts once",
                data.display()
            );
            let (splits, policy) = ((shard.train, shard.held_out), self.policy.clone());
            let app = KeystrokeClientApp::new(&id, splits, labels, policy, is_only_client);
            clients.push(Client::new(id, address, app));
        }
        Ok((clients, ids))
    }
}

/// Each shard with its label map, where equal maps share one allocation.
fn read_shards(
    data: &Path,
    options: &ReadOptions,
    data_directory: &Path,
) -> Result<Vec<(Shard, Arc<[String]>)>> {
    let directories = Shard::find_directories(data)?;
    if directories.is_empty() {
        let (mut shard, skipped) = Shard::read_with_diagnostics(data, options)?;
        if let Some(skipped) = skipped.format_summary() {
            tracing::warn!("{skipped}");
        }
        let canonical_path = data.canonicalize()?;
        shard.id = derive_client_name(data_directory, &canonical_path)?;
        migrate_participation_logs(
            &FileLedger::get_default_directory()?,
            &canonical_path,
            &shard.id,
        )?;
        return Ok(vec![(shard, Arc::default())]);
    }
    let mut labels = Arc::<[String]>::default();
    let shards = directories.iter().map(|directory| {
        let mut shard = Shard::read_path(directory, options)?;
        let shard_labels = shard.labels.take().unwrap_or_default();
        if *shard_labels != *labels {
            labels = shard_labels.into();
        }
        Ok((shard, labels.clone()))
    });
    shards.collect()
}

/// Release 0.1.0 named such a client by an unsalted hash of its path. Its participation logs take the new
/// name, so that their rules still hold in a run that was interrupted.
fn migrate_participation_logs(
    log_directory: &Path,
    canonical_path: &Path,
    name: &str,
) -> Result<()> {
    let hash = Digest::from_bytes(canonical_path.as_os_str().as_encoded_bytes()).to_hex();
    for run in fs::read_dir(log_directory).into_iter().flatten().flatten() {
        let old_path = run.path().join(format!("client-{hash:.16}.json"));
        let new_path = run.path().join(format!("{name}.json"));
        if old_path.exists() && !new_path.exists() {
            fs::rename(&old_path, new_path)
                .with_context(|| format!("cannot rename {}", old_path.display()))?;
        }
    }
    Ok(())
}

/// A member that fails does not stop the others.
async fn run_members(members: Vec<FleetMember>) -> Result<()> {
    let mut tasks = JoinSet::from_iter(members.into_iter().map(FleetMember::run_until_error));
    while let Some(error) = tasks.join_next().await.transpose()? {
        if tasks.is_empty() {
            return Err(error);
        }
        tracing::error!(event = "client_failed", "{error:#}");
    }
    Ok(())
}

/// A client that fails does not stop the others.
async fn run_clients(
    clients: Vec<KeystrokeClient>,
    process: Arc<Process<KeystrokeClientApp>>,
) -> Result<BTreeSet<PathBuf>> {
    let client_count = clients.len();
    let mut tasks = JoinSet::new();
    for client in clients {
        let (id, run) = (
            client.get_id().clone(),
            client.run_to_completion(process.clone()),
        );
        tasks.spawn(async { (id, run.await) });
    }
    let (mut models, mut failure_count) = (BTreeSet::new(), 0);
    while let Some(result) = tasks.join_next().await {
        match result? {
            (_, Ok(model)) => models.extend(model),
            (_, Err(error)) if client_count == 1 || error.is::<FleetDetected>() => {
                return Err(error);
            }
            (id, Err(error)) => {
                failure_count += 1;
                if process.should_log(&format!("{error:#}")) {
                    tracing::error!(event = "client_failed", client = %id, "{id}: {error:#}");
                }
            }
        }
    }
    ensure!(
        failure_count == 0,
        "{failure_count} of {client_count} clients failed"
    );
    Ok(models)
}
