//! Starts a fleet's coordinator, and keeps it running through outages of its database.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use fed_database::Lease;
use fed_federation::RunContext;
use fed_federation::server::log_required_clients;
use fed_proto::wire;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::admission::Admission;
use super::catalog::Catalog;
use super::directory::FleetDirectory;
use super::initialization::load_or_create_fleet;
use super::options::FleetOptions;
use super::scheduler::Scheduler;
use super::service::build_routes;
use super::shared_state::SharedState;
use super::store::Store;
use crate::coordinator::{bind_listeners, spawn_status_server};
use crate::driver::build_initial_status;
use crate::grpc::{self, Service};

/// A killed process keeps its lease until its memory is freed.
const LEASE_TIMEOUT: Duration = Duration::from_secs(3);

const RECOVERY_DELAY: Duration = Duration::from_secs(5);

/// A fleet whose lease this process holds, and whose ports it has bound.
pub struct FleetCoordinator {
    scheduler: Scheduler,
    lease: Lease,
    listener: TcpListener,
    status_listener: Option<TcpListener>,
}

impl FleetCoordinator {
    pub async fn open(options: FleetOptions) -> Result<Self> {
        let directory = FleetDirectory::new(options.get_output_directory()?);
        let (url, template) = (options.args.database.parse_url()?, &options.template);
        let (listener, status_listener) = bind_listeners(template)?;
        let store = directory.open_store(url, true).await?;
        let Some(lease) = acquire_lease(&store).await? else {
            bail!(
                "another coordinator is serving the fleet in {}; stop it first",
                store.database.get_url()
            );
        };
        let fleet = load_or_create_fleet(&store, &options.run).await?;
        directory.write_manifest(&fleet, store.database.get_url())?;
        let catalog = Catalog::load(&store, &fleet).await?;
        let config = options.run.config.clone();
        directory
            .export_model(&store, catalog.get_current(), config)
            .await?;
        let runs = store.count_runs().await?;
        if let (Some(accountant), 0) = (&fleet.accountant, runs.charged_count) {
            let later_run_count = options.get_planned_runs() - 1;
            log_required_clients(
                &template.settings,
                &*template.app,
                accountant,
                later_run_count,
            )?;
        }
        fed_cli::raise_descriptor_limit(template.settings.client_count);

        let context = RunContext {
            run_id: fleet.fleet_id.clone(),
            seed: template.seed,
            settings: template.settings.clone(),
            app_config: template.app_config.clone(),
        };
        let description = wire::Run {
            is_fleet: true,
            ..(&context).into()
        };
        let admission = Admission::new(
            &template.settings,
            template.min_available_clients,
            options.args.interval,
            options.args.poll_interval,
        );
        let service = Service::new(description, &template.tls);
        let scheduler = Scheduler {
            state: SharedState::new(service, catalog, admission, build_initial_status(&context)),
            options,
            directory,
            store,
        };
        scheduler.schedule_next_run(&fleet, runs);
        scheduler.report_counts(&scheduler.store.count_clients().await?);
        Ok(Self {
            scheduler,
            lease,
            listener,
            status_listener,
        })
    }

    pub fn get_address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    pub fn get_output_directory(&self) -> &Path {
        &self.scheduler.directory.path
    }

    /// Dropping the future stops the coordinator. A run in progress resumes at the next start.
    pub async fn serve_until_error(self) -> Result<()> {
        let (scheduler, state) = (&self.scheduler, &self.scheduler.state);
        let _status_server = spawn_status_server(self.status_listener, state.status.subscribe())?;
        let server = grpc::serve_clients(
            self.listener,
            &scheduler.options.template,
            state.service.clone(),
            build_routes(state.clone(), scheduler.directory.parts.clone()),
            std::future::pending(),
        )?;
        tokio::select! {
            result = server => result,
            result = schedule_with_recovery(scheduler, self.lease) => result,
        }
    }
}

/// While the database is unavailable, clients still check in and fetch the model, and no run proceeds.
async fn schedule_with_recovery(scheduler: &Scheduler, mut lease: Lease) -> Result<()> {
    loop {
        let mut error = tokio::select! {
            error = scheduler.run_until_error() => error,
            () = lease.wait_until_lost() => anyhow!("the connection to the database was lost"),
        };
        drop(lease);
        scheduler
            .state
            .lock_admission()
            .schedule_run(None, Instant::now());
        scheduler.state.status.send_modify(|status| {
            status.phase = "recovering".into();
            status.waiting_for = "the database or the disk; the log gives the cause".into();
        });
        lease = loop {
            tracing::error!(
                event = "storage_failed",
                "{error:#}. Retrying in {RECOVERY_DELAY:?}"
            );
            sleep(RECOVERY_DELAY).await;
            match acquire_lease(&scheduler.store).await {
                Ok(Some(lease)) => break lease,
                Ok(None) => bail!("another coordinator has taken over the fleet"),
                Err(cause) => error = cause,
            }
        };
    }
}

/// `None` if another process holds it.
async fn acquire_lease(store: &Store) -> Result<Option<Lease>> {
    let deadline = Instant::now() + LEASE_TIMEOUT;
    loop {
        let lease = store.database.try_acquire_lease("coordinator").await?;
        if lease.is_some() || Instant::now() >= deadline {
            return Ok(lease);
        }
        sleep(Duration::from_millis(100)).await;
    }
}
