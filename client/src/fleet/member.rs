//! The polling loop of one member.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use fed_credentials::RenewalRequest;
use fed_federation::{ClientId, Eligibility};
use fed_proto::limits::HANDSHAKE_TIMEOUT;
use fed_proto::wire::{self, CheckInRequest};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::check_in::send_check_in;
use super::cooldown::{Cooldown, DAY, HOUR, MINUTE};
use super::host::MemberHost;
use super::model_offer::ModelOffers;
use super::model_sync::{ModelAnnouncement, ModelSync};
use super::participation::Participation;
use super::settings::{Identity, MemberSettings, ResolvedIdentity};
use crate::address::Address;
use crate::contribution_limits::ContributionLimits;
use crate::errors::{classify_error, describe_error};
use crate::keystroke_app::KeystrokeClientApp;
use crate::model_output::ModelOutput;
use crate::process::{Process, ProcessSettings};

/// The bounds on the delay between check-ins, whatever the coordinator requests.
const MIN_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = DAY;

/// The backoff of an unreachable coordinator rises to its last poll interval, or to this.
const MIN_BACKOFF_LIMIT: Duration = Duration::from_secs(3);

/// What the members of a process share.
struct SharedState {
    settings: MemberSettings,
    model_sync: ModelSync,
    /// Alive only during a run, so that an idle member holds no thread and no model.
    process: Mutex<Weak<Process<KeystrokeClientApp>>>,
}

impl SharedState {
    fn get_or_start_process(&self) -> Result<Arc<Process<KeystrokeClientApp>>> {
        let mut slot = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(process) = slot.upgrade() {
            return Ok(process);
        }
        let settings = ProcessSettings {
            min_cohort_size: self.settings.policy.min_cohort,
            retry_timeout: HANDSHAKE_TIMEOUT,
            ledger: self.settings.ledger.clone(),
            model_output: ModelOutput::Discard,
            client_count: self.settings.member_count,
            max_active_clients: self.settings.member_count,
            progress: Weak::new(),
        };
        let process = Process::with_part_cache(settings, Some(self.model_sync.parts.clone()))?;
        *slot = Arc::downgrade(&process);
        Ok(process)
    }
}

pub struct FleetMember {
    shared: Arc<SharedState>,
    identity: Identity,
    host: Arc<dyn MemberHost>,
    participation: Option<Participation>,
    offers: ModelOffers,
    renewal_cooldown: Cooldown,
    /// After the member has declined an invitation.
    run_cooldown: Cooldown,
    /// After samples were loaded only to see whether they renew the limit of rounds.
    limit_cooldown: Cooldown,
    last_problem: String,
}

impl FleetMember {
    /// Fails if the credentials or the coordinator's address are invalid.
    pub fn new(settings: MemberSettings, host: Arc<dyn MemberHost>) -> Result<Self> {
        let identity = settings.identity.clone();
        let shared = SharedState {
            model_sync: ModelSync::new(&settings.state_directory),
            process: Mutex::default(),
            settings,
        };
        Self::with_shared_state(Arc::new(shared), identity, host)
    }

    /// Another member with the same settings, which shares this one's threads and downloads.
    pub fn create_sibling(&self, identity: Identity, host: Arc<dyn MemberHost>) -> Result<Self> {
        Self::with_shared_state(self.shared.clone(), identity, host)
    }

    fn with_shared_state(
        shared: Arc<SharedState>,
        identity: Identity,
        host: Arc<dyn MemberHost>,
    ) -> Result<Self> {
        identity.resolve(shared.settings.server.as_deref())?;
        Ok(Self {
            shared,
            identity,
            host,
            participation: None,
            offers: ModelOffers::default(),
            renewal_cooldown: Cooldown::default(),
            run_cooldown: Cooldown::default(),
            limit_cooldown: Cooldown::default(),
            last_problem: String::new(),
        })
    }

    /// Polls until the credentials are rejected, or until `retry_timeout` expires.
    pub async fn run_until_error(mut self) -> Error {
        let (mut backoff, mut backoff_limit, mut first_failure) = (MIN_DELAY, MINUTE, None);
        loop {
            let identity = match self
                .identity
                .resolve(self.shared.settings.server.as_deref())
            {
                Ok(identity) => identity,
                Err(error) => return error,
            };
            let delay = match Box::pin(self.poll_coordinator(&identity)).await {
                Ok(delay) => {
                    (backoff, first_failure) = (MIN_DELAY, None);
                    backoff_limit = delay.max(MIN_BACKOFF_LIMIT);
                    delay
                }
                Err(error) => {
                    let outage = first_failure.get_or_insert_with(Instant::now).elapsed();
                    if let Err(error) = self.handle_failure(error, &identity.address, outage) {
                        return error;
                    }
                    backoff = (2 * backoff).min(backoff_limit);
                    backoff
                }
            };
            drop(identity);
            // The jitter spreads clients that were started together.
            let delay = delay.mul_f64(rand::random_range(0.9..1.1));
            sleep(delay.clamp(MIN_DELAY, MAX_DELAY)).await;
        }
    }

    /// Returns an error if the member must stop.
    fn handle_failure(&mut self, error: Error, address: &Address, outage: Duration) -> Result<()> {
        let retry_timeout = self.shared.settings.retry_timeout;
        let code = error.downcast_ref::<Status>().map(Status::code);
        if code == Some(Code::Unimplemented) {
            return Err(anyhow!(
                "the service at {address} is not `fed-server serve`"
            ));
        }
        let problem = match classify_error(error, address) {
            Ok(reason) => format!("cannot reach the coordinator at {address}: {reason}"),
            // A device on a captive portal sees TLS errors, which pass.
            Err(error) if retry_timeout.is_none() && code != Some(Code::Unauthenticated) => {
                describe_error(&error)
            }
            Err(error) => return Err(error),
        };
        if let Some(timeout) = retry_timeout.filter(|timeout| outage >= *timeout) {
            return Err(anyhow!(
                "{problem}. Timed out after {} s",
                timeout.as_secs_f64()
            ));
        }
        if problem != self.last_problem {
            tracing::warn!(event = "unreachable", %address, "{problem}. Retrying");
            self.last_problem = problem;
        }
        // A run that resumes invites the member again.
        if outage > MINUTE {
            self.participation = None;
        }
        Ok(())
    }

    /// Checks in, and does what the reply asks. Returns the delay before the next check-in.
    async fn poll_coordinator(&mut self, identity: &ResolvedIdentity) -> Result<Duration> {
        let (client, address) = (&identity.client, &identity.address);
        let (model_digest, eligibility) = self.query_host(client).await?;
        let renewal = match &identity.credentials {
            Some(credentials) if !self.renewal_cooldown.is_active() => {
                credentials.request_renewal()?
            }
            _ => None,
        };
        let request = CheckInRequest {
            client: client.to_string(),
            model_digest: model_digest.clone(),
            eligibility: eligibility.map(Into::into),
            participation: self.participation.as_ref().map(Participation::to_wire),
            certificate_request: (renewal.as_ref())
                .map_or(Vec::new(), |renewal| renewal.signing_request.clone()),
        };
        let reply = send_check_in(address, request).await?;
        self.last_problem.clear();
        if let Some(renewal) = renewal {
            self.save_renewal(identity, renewal, reply.renewed_certificate);
        }
        let run = reply.run.filter(|_| eligibility.is_some());
        let run_id = run.as_ref().map(|run| run.id.as_str());
        (self.participation).take_if(|participation| Some(participation.get_run_id()) != run_id);

        let model = ModelAnnouncement::parse(reply.model, reply.config)?;
        match (&self.participation, run) {
            (Some(participation), _) if reply.has_task => {
                if let Err(error) = participation.perform_task(address).await {
                    let reason = describe_error(&error);
                    tracing::warn!(event = "task_failed", %client, "{client} could not finish a task: {reason}");
                } else {
                    return Ok(Duration::ZERO);
                }
            }
            (Some(_), _) => {}
            (None, run) => {
                let is_offered = model.digest != model_digest
                    && (self.offers)
                        .offer_model(&self.shared.model_sync, identity, &self.host, &model)
                        .await;
                let has_joined = match run {
                    Some(run) => self.join_run(identity, run, &model).await,
                    None => false,
                };
                // The coordinator learns of either at the next check-in.
                if is_offered || has_joined {
                    return Ok(Duration::ZERO);
                }
            }
        }
        Ok(Duration::from_millis(reply.retry_after_millis.into()))
    }

    /// The digest of the host's model, and the member's eligibility if it is available.
    async fn query_host(&mut self, client: &ClientId) -> Result<(String, Option<Eligibility>)> {
        let settings = &self.shared.settings;
        let mut limits =
            ContributionLimits::new(settings.ledger.clone(), client, settings.policy.max_rounds);
        let (host, run_cooldown) = (self.host.clone(), self.run_cooldown);
        let mut limit_cooldown = self.limit_cooldown;
        let query = move || {
            let digest = host.get_model_digest().unwrap_or_default();
            if run_cooldown.is_active() || !host.is_available() {
                return Ok((digest, None, limit_cooldown));
            }
            if !limit_cooldown.is_active() && limits.has_period_elapsed()? {
                limit_cooldown = Cooldown::start(DAY);
                if let Ok((train_split, _)) = host.load_samples() {
                    limits.set_typing(&train_split)?;
                }
            }
            anyhow::Ok((digest, Some(limits.read_eligibility()?), limit_cooldown))
        };
        let (digest, eligibility, limit_cooldown) = spawn_blocking(query).await??;
        self.limit_cooldown = limit_cooldown;
        Ok((digest, eligibility))
    }

    /// The earlier credentials stay valid until the new ones are used, so a failure loses nothing.
    fn save_renewal(
        &mut self,
        identity: &ResolvedIdentity,
        renewal: RenewalRequest,
        certificate: String,
    ) {
        let (Identity::Credentials(path), Some(credentials)) =
            (&self.identity, &identity.credentials)
        else {
            return;
        };
        let client = &identity.client;
        match credentials.save_renewal(renewal, certificate, path) {
            Ok(()) => {
                tracing::info!(event = "credentials_renewed", %client, "renewed the credentials of {client}")
            }
            Err(error) => {
                self.renewal_cooldown = Cooldown::start(HOUR);
                tracing::warn!(event = "renewal_failed", %client, "cannot renew the credentials of {client}: {error}");
            }
        }
    }

    /// Returns whether the member accepted the invitation.
    async fn join_run(
        &mut self,
        identity: &ResolvedIdentity,
        run: wire::Run,
        model: &Arc<ModelAnnouncement>,
    ) -> bool {
        let (shared, host, client) = (
            self.shared.clone(),
            self.host.clone(),
            identity.client.clone(),
        );
        let accept = move || {
            let process = shared.get_or_start_process()?;
            Participation::accept_invitation(run, client, &shared.settings, &*host, process)
        };
        let client = &identity.client;
        match spawn_blocking(accept).await.map_err(Error::from).flatten() {
            Ok(participation) => {
                // A task downloads any part that is still missing.
                (self
                    .shared
                    .model_sync
                    .fetch_missing_parts(&identity.address, model))
                .await
                .ok();
                tracing::info!(event = "joined", %client, "{client} takes part in a run");
                self.participation = Some(participation);
            }
            Err(error) => {
                let reason = describe_error(&error);
                tracing::warn!(event = "run_declined", %client, "{client} takes no part in this run: {reason}");
                self.run_cooldown = Cooldown::start(HOUR);
            }
        }
        self.participation.is_some()
    }
}
