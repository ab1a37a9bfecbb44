//! A member's part in one run: it keeps its samples loaded, and connects for each task.

use std::sync::Arc;

use anyhow::Result;
use fed_federation::client::ClientApp;
use fed_federation::{ClientId, RunContext};
use fed_proto::wire;

use super::host::MemberHost;
use super::settings::MemberSettings;
use crate::address::Address;
use crate::client::parse_run;
use crate::contribution_limits::ContributionLimits;
use crate::keystroke_app::KeystrokeClientApp;
use crate::process::Process;
use crate::session::{Session, is_orderly_close};
use crate::worker::Worker;

pub struct Participation {
    client: ClientId,
    run: RunContext,
    app: Arc<KeystrokeClientApp>,
    limits: ContributionLimits,
    process: Arc<Process<KeystrokeClientApp>>,
}

impl Participation {
    /// Blocks. Fails if the client's policy rejects `run`, or if `host` has no samples.
    pub fn accept_invitation(
        run: wire::Run,
        client: ClientId,
        settings: &MemberSettings,
        host: &dyn MemberHost,
        process: Arc<Process<KeystrokeClientApp>>,
    ) -> Result<Self> {
        let run = parse_run::<KeystrokeClientApp>(run)?;
        let (splits, policy) = (host.load_samples()?, settings.policy.clone());
        let mut limits =
            ContributionLimits::new(settings.ledger.clone(), &client, policy.max_rounds);
        limits.set_typing(&splits.0)?;
        let is_only_client = settings.member_count == 1;
        let app = KeystrokeClientApp::new(&client, splits, Arc::default(), policy, is_only_client);
        app.accept_run(&run)?;
        Ok(Self {
            client,
            run,
            app: Arc::new(app),
            limits,
            process,
        })
    }

    pub fn get_run_id(&self) -> &str {
        &self.run.run_id
    }

    pub fn to_wire(&self) -> wire::Participation {
        wire::Participation {
            run: self.run.run_id.clone(),
            fingerprint: self.app.compute_fingerprint(),
        }
    }

    /// Returns when the coordinator closes the control stream.
    pub async fn perform_task(&self, address: &Address) -> Result<()> {
        let keepalive = self.run.settings.timeouts.keepalive;
        let worker = Worker {
            client: self.client.clone(),
            app: self.app.clone(),
            process: self.process.clone(),
            run: self.run.clone(),
            connection: address
                .connect(keepalive, self.process.settings.client_count)
                .await?,
            limits: Some(self.limits.clone()),
        };
        match Session::open(worker).await?.run_event_loop().await {
            Err(error) if !is_orderly_close(&error) => Err(error),
            _ => Ok(()),
        }
    }
}
