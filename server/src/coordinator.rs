//! Starts or resumes a run, and connects the driver to the network.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fed_cli::Progress;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use crate::driver::{self, DriverResources, InitialState, Observer, RunMode};
use crate::grpc::{self, RunEndpoint, Service};
use crate::input::Input;
use crate::metrics::Metrics;
use crate::options::CoordinatorOptions;
use crate::run_directory::RunDirectory;
use crate::status::{self, Status};

/// For connections to close by themselves once the run has ended.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// A run that has locked its directory and bound its ports.
pub struct Coordinator {
    options: CoordinatorOptions,
    directory: RunDirectory,
    initial_state: InitialState,
    listener: TcpListener,
    status_listener: Option<TcpListener>,
}

impl Coordinator {
    /// Invalid options fail here, before a new run's directory is created.
    pub async fn open(options: CoordinatorOptions) -> Result<Self> {
        spawn_blocking(|| Self::open_blocking(options)).await?
    }

    fn open_blocking(options: CoordinatorOptions) -> Result<Self> {
        options.validate_values()?;
        let existing = RunDirectory::open_existing(&options)?;
        let (listener, status_listener) = bind_listeners(&options)?;
        let last_commit = existing.as_ref().map(RunDirectory::read_last_commit);
        let initial_state = match last_commit.transpose()?.flatten() {
            Some(commit) => InitialState::Resumed(Box::new(commit)),
            None if options.settings.requires_labels => {
                options.app.prefetch_model()?;
                InitialState::AwaitingLabels
            }
            None => InitialState::New(options.app.initialize_model(options.seed, &[])?),
        };
        let directory = existing.map_or_else(|| RunDirectory::create(&options), Ok)?;
        fed_cli::raise_descriptor_limit(options.settings.client_count);
        Ok(Self {
            options,
            directory,
            initial_state,
            listener,
            status_listener,
        })
    }

    pub fn get_address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    pub fn get_output_directory(&self) -> &Path {
        &self.directory.path
    }

    /// Whether the directory contains a run that has ended, so that no client is needed.
    pub fn is_finished(&self) -> bool {
        matches!(&self.initial_state, InitialState::Resumed(commit) if commit.checkpoint.is_finished)
    }

    /// Dropping the future stops the run, which can then resume from its directory.
    pub async fn run_to_completion(self, observer: Option<Observer>) -> Result<Metrics> {
        let Self {
            options,
            directory,
            initial_state,
            listener,
            status_listener,
        } = self;
        let status = watch::Sender::new(driver::build_initial_status(&directory.context));
        // Owned by this future, so that cancelling it clears the line while the driver still runs.
        let progress = Arc::new(Progress::start("rounds"));
        progress.set_message(format_args!("waiting for {}", status.borrow().waiting_for));
        let _status_server = spawn_status_server(status_listener, status.subscribe())?;
        let (endpoint, inputs) = RunEndpoint::new(&directory);
        let _stop_guard = StopOnDrop(endpoint.inputs.clone());
        let traffic = endpoint.traffic.clone();
        let service = Service::new(endpoint.description.clone(), &options.tls);
        service.run.send_replace(Some(endpoint.clone()));
        let (shutdown_sender, shutdown) = oneshot::channel();
        let shutdown = async { drop(shutdown.await) };
        let server = grpc::serve_clients(listener, &options, service, Routes::default(), shutdown)?;
        let server = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = server.await {
                endpoint.send_input(Input::Fatal(error)).ok();
            }
        }));

        let resources = DriverResources {
            options,
            directory,
            inputs,
            traffic,
            status,
            progress: Arc::downgrade(&progress),
            observer,
            mode: RunMode::Standalone,
        };
        let metrics = spawn_blocking(|| driver::drive_run(resources, initial_state)).await;
        let metrics = metrics.context("the coordinator crashed")?;
        shutdown_sender.send(()).ok();
        tokio::time::timeout(SHUTDOWN_TIMEOUT, server).await.ok();
        metrics
    }
}

/// Appends the command that resumes the run in `directory` to the `error` that ended it.
pub fn add_resume_command(error: anyhow::Error, directory: Option<&Path>) -> anyhow::Error {
    let Some(directory) = directory else {
        return error;
    };
    let command = fed_shell::format_command_with_path("--out", directory);
    anyhow!("{error:#}. Committed rounds are kept. To resume: {command}")
}

pub(crate) fn spawn_status_server(
    listener: Option<TcpListener>,
    status: watch::Receiver<Status>,
) -> Result<Option<AbortOnDropHandle<()>>> {
    let Some(listener) = listener else {
        return Ok(None);
    };
    let address = listener.local_addr()?;
    tracing::info!(event = "status_listening", %address, "the status page is at http://{address}");
    let server = tokio::spawn(status::serve_status(listener, status));
    Ok(Some(AbortOnDropHandle::new(server)))
}

/// The listeners for clients and for the status page.
pub(crate) fn bind_listeners(
    options: &CoordinatorOptions,
) -> Result<(TcpListener, Option<TcpListener>)> {
    let listener = bind_listener(options.listen_address, "--listen")?;
    let status_listener = (options.status_address)
        .map(|address| bind_listener(address, "--status-listen"))
        .transpose()?;
    Ok((listener, status_listener))
}

/// Stops the driver when it is dropped.
pub(crate) struct StopOnDrop(pub mpsc::Sender<Input>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send(Input::Fatal(anyhow!("stopped"))).ok();
    }
}

fn bind_listener(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    // After a restart, all clients reconnect at once.
    const BACKLOG: u32 = 4096;
    let bind = || {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|error| {
        let free_address = [address.ip(), Ipv4Addr::LOCALHOST.into()]
            .into_iter()
            .find_map(|ip| std::net::TcpListener::bind((ip, 0)).ok()?.local_addr().ok());
        let alternative = free_address.map_or("HOST:PORT".into(), |address| address.to_string());
        let command = fed_shell::format_command_with(&[(flag, &alternative)]);
        anyhow!("cannot listen on {address}: {error}. Try: {command}")
    })
}
