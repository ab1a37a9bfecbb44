//! Takes part in a federation as one client, on the replica that holds the lease.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use fed_credentials::ClientCredentials;
use fed_keystrokes::Corpus;
use fed_model::Model;
use fed_storage::AtomicWriter;
use tokio::runtime::Handle;

use super::engine::Service;
use super::store::UserQuery;
use super::user::{RETAINED_TYPING_RECORD, User};
use crate::PrivacyPolicy;
use crate::fleet::{
    DatabaseLedger, FleetMember, Identity, MemberHost, MemberSettings, PublishedModel,
};

const LEASE_NAME: &str = "federation";
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// After an error such as revoked credentials, another replica has this long to take the lease.
const ERROR_DELAY: Duration = Duration::from_secs(60);
const MAX_CREDENTIALS_BYTES: u64 = 1 << 20;
/// A run uses the latest typing of a sample of users, which bounds its memory and its duration. The
/// sample is fixed, since the limits on contributions would take other users' typing for new typing.
const MAX_TRAINING_USER_COUNT: usize = 200;
const MAX_SAMPLES_PER_USER: usize = 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Federation")]
#[group(id = "service_federation")]
pub struct FederationArgs {
    /// A file from `fed-server invite`. The service then retains its users' typing, trains on it as
    /// one client, and moves their profiles to each new model
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    /// The coordinator [default: the one in the credentials]
    #[arg(long, value_name = "URL", requires = "credentials")]
    server: Option<String>,
    #[command(flatten)]
    policy: PrivacyPolicy,
}

pub struct Federation {
    issued_credentials: Vec<u8>,
    server: Option<String>,
    policy: PrivacyPolicy,
}

impl FederationArgs {
    /// `None` without `--credentials`.
    pub fn load_federation(self) -> Result<Option<Federation>> {
        let Some(path) = self.credentials else {
            return Ok(None);
        };
        let credentials = ClientCredentials::read(&path)?;
        crate::Address::with_credentials(self.server.as_deref(), &credentials)?;
        Ok(Some(Federation {
            issued_credentials: fed_storage::read_bounded(&path, MAX_CREDENTIALS_BYTES)?,
            server: self.server,
            policy: self.policy,
        }))
    }
}

impl Federation {
    /// Never returns: a failure of the federation must not stop verification.
    pub async fn contend_for_lease(self, service: Arc<Service>) {
        loop {
            let result = self.run_if_leader(&service).await;
            service.metrics.federation_leader.set(0);
            if let Err(error) = result {
                tracing::error!(
                    event = "federation_failed",
                    "cannot take part in the federation: {error:#}; retrying in {ERROR_DELAY:?}"
                );
                tokio::time::sleep(ERROR_DELAY).await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn run_if_leader(&self, service: &Arc<Service>) -> Result<()> {
        let database = service.store.get_database();
        let Some(mut lease) = database.try_acquire_lease(LEASE_NAME).await? else {
            return Ok(());
        };
        let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
        let credentials_path = directory.path().join("credentials");
        // A new `--credentials` replaces the renewals of the old one.
        let setting_name = format!("credentials-{}", blake3::hash(&self.issued_credentials));
        let credentials = service.store.read_setting(&setting_name).await?;
        let credentials = credentials.unwrap_or_else(|| self.issued_credentials.clone());
        let writer = AtomicWriter::new().with_private_mode(true);
        writer.write(&credentials_path, &credentials)?;
        let mut settings = MemberSettings::new(
            Identity::Credentials(credentials_path.clone()),
            directory.path().into(),
            Arc::new(DatabaseLedger::open(database.clone()).await?),
        );
        (settings.server, settings.policy) = (self.server.clone(), self.policy.clone());
        let host = ServiceHost {
            service: service.clone(),
            credentials_path,
            setting_name,
            stored_credentials: Mutex::new(credentials),
        };
        let member = FleetMember::new(settings, Arc::new(host))?;
        service.registry.poll_federated_model().await?;
        service.metrics.federation_leader.set(1);
        tracing::info!(
            event = "lease_acquired",
            "this replica is now the federation's client"
        );
        tokio::select! {
            error = member.run_until_error() => Err(error),
            result = service.migrate_continually() => result,
            () = lease.wait_until_lost() => {
                tracing::warn!(event = "lease_lost", "this replica has lost the federation's lease");
                Ok(())
            }
        }
    }
}

struct ServiceHost {
    service: Arc<Service>,
    /// The member renews this file.
    credentials_path: PathBuf,
    /// The setting from which the next leader reads the renewed credentials.
    setting_name: String,
    stored_credentials: Mutex<Vec<u8>>,
}

impl MemberHost for ServiceHost {
    fn is_available(&self) -> bool {
        let users = self.service.store.list_users(RETAINED_TYPING_RECORD, None);
        Handle::current()
            .block_on(users)
            .is_ok_and(|users| !users.is_empty())
    }

    fn load_samples(&self) -> Result<(Corpus, Corpus)> {
        let users = Handle::current().block_on(self.load_training_users())?;
        Ok(Corpus { users }.split_by_time())
    }

    fn get_model_digest(&self) -> Option<String> {
        // This precedes each check-in, and the first one with renewed credentials revokes the old ones.
        if let Err(error) = self.store_renewal() {
            tracing::error!(
                event = "renewal_not_stored",
                "cannot store the renewed credentials: {error:#}"
            );
        }
        Some(self.service.registry.get_current().digest.clone())
    }

    fn install_model(&self, published: &PublishedModel) -> Result<()> {
        let model = Model::load(&published.directory)?;
        Handle::current().block_on(self.service.adopt_model(model, published.is_rollback))?;
        let version = published.version;
        tracing::info!(
            event = "model_installed",
            version,
            "new profiles use model {version}"
        );
        Ok(())
    }
}

impl ServiceHost {
    fn store_renewal(&self) -> Result<()> {
        let current = fed_storage::read_bounded(&self.credentials_path, MAX_CREDENTIALS_BYTES)?;
        let mut stored = self
            .stored_credentials
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if current != *stored {
            Handle::current().block_on(
                self.service
                    .store
                    .write_setting(&self.setting_name, &current),
            )?;
            *stored = current;
        }
        Ok(())
    }

    async fn load_training_users(&self) -> Result<Vec<fed_keystrokes::User>> {
        let (store, mut users) = (&self.service.store, Vec::new());
        // Keys are hashes, so the first ones are a pseudorandom sample.
        let mut user_keys = store.list_users(RETAINED_TYPING_RECORD, None).await?;
        user_keys.truncate(MAX_TRAINING_USER_COUNT);
        for user_key in user_keys {
            let query = UserQuery::from_names([RETAINED_TYPING_RECORD]);
            let records = store.load_user(&user_key, &query).await?;
            let user = User::open(records, self.service.registry.get_current())?;
            let mut typing = user.read_retained_typing()?;
            typing.apply_limits(user.records.timestamp, Default::default());
            let mut samples = typing.list_main_samples();
            samples.drain(..samples.len().saturating_sub(MAX_SAMPLES_PER_USER));
            if samples.len() >= 2 {
                let name = users.len().to_string();
                users.push(fed_keystrokes::User { name, samples });
            }
        }
        Ok(users)
    }
}
