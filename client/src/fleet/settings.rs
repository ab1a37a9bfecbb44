//! Who a member is, and where it keeps its state.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fed_credentials::{ClientCredentials, LoopbackSecret};
use fed_federation::ClientId;

use crate::address::Address;
use crate::ledger::Ledger;
use crate::privacy_policy::PrivacyPolicy;

#[derive(Clone)]
pub enum Identity {
    /// A file from `fed-server invite`. It is read at each check-in, and renewed in place.
    Credentials(PathBuf),
    /// Any name, for a coordinator that this user runs on loopback.
    Loopback { name: String },
}

/// An [`Identity`], as it is now.
pub(super) struct ResolvedIdentity {
    pub client: ClientId,
    pub address: Address,
    pub credentials: Option<ClientCredentials>,
}

impl Identity {
    pub(super) fn resolve(&self, server: Option<&str>) -> Result<ResolvedIdentity> {
        Ok(match self {
            Self::Credentials(path) => {
                let credentials = ClientCredentials::read(path)?;
                ResolvedIdentity {
                    client: ClientId::new(credentials.get_name())?,
                    address: Address::with_credentials(server, &credentials)?,
                    credentials: Some(credentials),
                }
            }
            Self::Loopback { name } => {
                let secret = LoopbackSecret::open(&fed_storage::get_data_directory()?)?;
                ResolvedIdentity {
                    client: ClientId::new(name)?,
                    address: Address::with_loopback_secret(server, &secret)?,
                    credentials: None,
                }
            }
        })
    }
}

#[derive(Clone)]
pub struct MemberSettings {
    pub identity: Identity,
    /// `None` is the URL in the credentials, or else the coordinator's default.
    pub server: Option<String>,
    /// Gets `model/` and `parts/`, which are fetched again if they are lost.
    pub state_directory: PathBuf,
    /// Must not be lost: the rules against differencing depend on it.
    pub ledger: Arc<dyn Ledger>,
    pub policy: PrivacyPolicy,
    /// How long to keep trying to reach the coordinator. `None` is for ever.
    pub retry_timeout: Option<Duration>,
    /// The number of members in this process, which share its cores.
    pub member_count: usize,
}

impl MemberSettings {
    pub fn new(identity: Identity, state_directory: PathBuf, ledger: Arc<dyn Ledger>) -> Self {
        Self {
            identity,
            server: None,
            state_directory,
            ledger,
            policy: PrivacyPolicy::default(),
            retry_timeout: None,
            member_count: 1,
        }
    }
}
