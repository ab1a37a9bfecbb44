//! One client: it joins, and reconnects, until the run has ended.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fed_federation::client::ClientApp;
use fed_federation::{ClientId, RunContext, Timeouts, validate_name};
use fed_proto::limits::HANDSHAKE_TIMEOUT;
use fed_proto::{PROTOCOL_VERSION, wire};
use fed_shell::{format_command_with, format_current_command};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use crate::address::Address;
use crate::errors::{classify_error, describe_error};
use crate::participation_record::ParticipationRecord;
use crate::process::Process;
use crate::session::Session;
use crate::worker::Worker;

const MIN_BACKOFF: Duration = Duration::from_millis(50);
/// Well within the coordinator's rejoin timeout.
const MAX_BACKOFF: Duration = Duration::from_secs(3);

/// The error of [`Client::run_to_completion`] if the coordinator is `fed-server serve`.
#[derive(Debug, thiserror::Error)]
#[error("the coordinator serves a fleet, which a client joins through `FleetMember`")]
pub struct FleetDetected {
    /// A validated name.
    pub fleet_id: String,
}

pub struct Client<A> {
    id: ClientId,
    address: Address,
    app: Arc<A>,
}

impl<A: ClientApp> Client<A> {
    /// With credentials, `id` must be the name in them.
    pub fn new(id: ClientId, address: Address, app: A) -> Self {
        Self {
            id,
            address,
            app: Arc::new(app),
        }
    }

    pub fn get_id(&self) -> &ClientId {
        &self.id
    }

    /// Returns the directory of the finished model, if the process saves one.
    pub async fn run_to_completion(self, process: Arc<Process<A>>) -> Result<Option<PathBuf>> {
        let (client, address, settings) = (&self.id, &self.address, &process.settings);
        let (mut last_contact, mut backoff) = (Instant::now(), MIN_BACKOFF);
        let (mut contributed_run, mut last_problem) = (None, String::new());
        loop {
            let error = match Box::pin(self.join_run(&process, contributed_run.as_deref())).await {
                Ok(session) => {
                    let message = format!("joined the run at {address}");
                    if settings.reports_progress() && process.should_log(&message) {
                        tracing::info!(event = "joined", %client, "{message}");
                    }
                    process.show_progress("waiting to be sampled");
                    let (joined_at, run_id) = (Instant::now(), session.get_run_id().to_owned());
                    let error = match session.run_event_loop().await {
                        Ok(directory) => return Ok(directory),
                        Err(error) => error,
                    };
                    (last_contact, last_problem) = (Instant::now(), String::new());
                    let key = ParticipationRecord::format_key(&run_id, client);
                    let ledger = settings.ledger.clone();
                    let record = spawn_blocking(move || ledger.read_record(&key)).await?;
                    contributed_run = (!matches!(record, Ok(None))).then_some(run_id);
                    // A connection that fails immediately does not reset the backoff.
                    if joined_at.elapsed() > MAX_BACKOFF {
                        backoff = MIN_BACKOFF;
                    }
                    error
                }
                Err(error) => error,
            };
            let reason = classify_error(error, address)?;
            let problem = format!("cannot reach the coordinator at {address}: {reason}");
            let Some(remaining) = settings.retry_timeout.checked_sub(last_contact.elapsed()) else {
                bail!(
                    "{problem}. Timed out after {} s. Start one with `fed-server`, or specify its address: {}",
                    settings.retry_timeout.as_secs_f64(),
                    format_command_with(&[("--server", "URL")])
                );
            };
            let seconds = remaining.as_secs_f64().ceil();
            if problem != last_problem && process.should_log(&problem) {
                tracing::warn!(event = "unreachable", %address, "{problem}. Retrying for {seconds} s");
            }
            process.show_progress(format_args!(
                "waiting for the coordinator, for {seconds} s more"
            ));
            last_problem = problem;
            // The jitter keeps all clients from reconnecting to a restarted coordinator at once.
            sleep(
                backoff
                    .mul_f64(rand::random_range(0.25..1.0))
                    .min(remaining),
            )
            .await;
            backoff = (2 * backoff).min(MAX_BACKOFF);
        }
    }

    /// Sends nothing about the client until the application has accepted the run's configuration.
    async fn join_run(
        &self,
        process: &Arc<Process<A>>,
        contributed_run: Option<&str>,
    ) -> Result<Session<A>> {
        let (settings, default_keepalive) = (&process.settings, Timeouts::default().keepalive);
        let _permit = timeout(settings.retry_timeout, process.join_permits.acquire()).await;
        let describe_run = async {
            let mut connection = self
                .address
                .connect(default_keepalive, settings.client_count)
                .await?;
            let run = connection
                .describe(wire::DescribeRequest {})
                .await?
                .into_inner();
            anyhow::Ok((connection, run))
        };
        let handshake_timeout = HANDSHAKE_TIMEOUT.min(settings.retry_timeout.max(MAX_BACKOFF));
        let (mut connection, run) = timeout(handshake_timeout, describe_run)
            .await
            .context("it does not answer")??;
        let is_fleet = run.is_fleet;
        let run = parse_run::<A>(run)?;
        // A new run with the same seed would put the same update into a second sum.
        ensure!(
            contributed_run.is_none_or(|run_id| run_id == run.run_id),
            "a new run has replaced the one that this client contributed to; `fed-server --out DIR` resumes \
             a run. To join the new one: {}",
            format_current_command()
        );
        self.app.accept_run(&run)?;
        if is_fleet {
            bail!(FleetDetected {
                fleet_id: run.run_id
            });
        }
        settings.model_output.prepare_directory(&run.run_id)?;
        let keepalive = run.settings.timeouts.keepalive;
        if keepalive != default_keepalive {
            connection = self
                .address
                .connect(keepalive, settings.client_count)
                .await?;
        }
        let (client, app, process) = (self.id.clone(), self.app.clone(), process.clone());
        Session::open(Worker {
            client,
            app,
            process,
            run,
            connection,
            limits: None,
        })
        .await
    }
}

pub(crate) fn check_protocol(protocol: u32) -> Result<()> {
    ensure!(
        protocol == PROTOCOL_VERSION,
        "the coordinator uses protocol {protocol} and this client {PROTOCOL_VERSION}; install the same version on both"
    );
    Ok(())
}

pub(crate) fn parse_run<A: ClientApp>(run: wire::Run) -> Result<RunContext> {
    check_protocol(run.protocol)?;
    let parse_config = || {
        validate_name(&run.id)?;
        A::parse_config(&run.config)
    };
    let (settings, app_config) = parse_config().map_err(|error| {
        anyhow!(
            "this client cannot use the coordinator's config: {}",
            describe_error(&error)
        )
    })?;
    Ok(RunContext {
        run_id: run.id,
        seed: run.seed,
        settings,
        app_config,
    })
}
