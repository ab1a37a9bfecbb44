//! The state that all calls share, and their authentication.

use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use fed_federation::ClientId;
use fed_proto::wire;
use tokio::sync::{Semaphore, watch};
use tokio_stream::Stream;
use tonic::transport::server::TlsConnectInfo;
use tonic::{Request, Status};

use super::authorization::{PeerCertificate, WatchedAuthority};
use super::connection::Peer;
use super::traffic::Traffic;
use crate::input::Input;
use crate::options::Tls;
use crate::run_directory::{BlobStore, RunDirectory};

/// Each holds about 1 MB of buffers. Further downloads are queued.
pub const MAX_CONCURRENT_DOWNLOADS: usize = 64;

/// Bytes of uploads in memory. Further ones are spooled to disk.
const MAX_SPOOL_BYTES: usize = 64 << 20;

pub type ResponseStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// What the calls of one run need.
pub struct RunEndpoint {
    pub description: wire::Run,
    pub inputs: mpsc::Sender<Input>,
    pub traffic: Arc<Traffic>,
    pub blobs: BlobStore,
}

impl RunEndpoint {
    /// With the receiver of its inputs, for the driver.
    pub fn new(directory: &RunDirectory) -> (Arc<Self>, mpsc::Receiver<Input>) {
        let (inputs, receiver) = mpsc::channel();
        let endpoint = Self {
            description: (&directory.context).into(),
            inputs,
            traffic: Arc::default(),
            blobs: directory.blobs.clone(),
        };
        (Arc::new(endpoint), receiver)
    }

    pub fn send_input(&self, input: Input) -> Result<(), Status> {
        self.inputs.send(input).map_err(to_shutdown_status)
    }
}

pub struct Service {
    /// The reply to `Describe`.
    pub description: wire::Run,
    /// `None` between the runs of a fleet.
    pub run: watch::Sender<Option<Arc<RunEndpoint>>>,
    /// `None` under a loopback secret, where the handshake alone authenticates.
    pub authority: Option<WatchedAuthority>,
    pub next_stream_id: AtomicU64,
    pub download_permits: Arc<Semaphore>,
    /// One permit for each byte of uploads that may be queued in memory.
    pub spool_permits: Arc<Semaphore>,
}

pub struct Caller {
    pub peer: Arc<Peer>,
    /// The certificate and the name in it. `None` under a loopback secret.
    pub certificate: Option<(PeerCertificate, String)>,
}

impl Caller {
    /// The holders of a loopback secret are one user, whose clients choose their own names.
    pub fn resolve_client_id(&self, claimed_name: &str) -> Result<ClientId, Status> {
        let name = self
            .certificate
            .as_ref()
            .map_or(claimed_name, |(_, name)| name);
        ClientId::new(name).map_err(fed_proto::to_status)
    }
}

impl Service {
    pub fn new(description: wire::Run, tls: &Tls) -> Arc<Self> {
        Arc::new(Self {
            description,
            run: watch::Sender::new(None),
            authority: match tls {
                Tls::Certified { authority, .. } => {
                    Some(WatchedAuthority::spawn(authority.clone()))
                }
                Tls::Loopback(_) => None,
            },
            next_stream_id: 0.into(),
            download_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_DOWNLOADS)),
            spool_permits: Arc::new(Semaphore::new(MAX_SPOOL_BYTES)),
        })
    }

    pub fn get_run(&self) -> Result<Arc<RunEndpoint>, Status> {
        let run = self.run.borrow().clone();
        run.ok_or_else(|| Status::unavailable("no run is in progress"))
    }

    /// Runs on every call, so that a revocation takes effect immediately.
    pub fn authenticate_call<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        let tls = request.extensions().get::<TlsConnectInfo<Arc<Peer>>>();
        let peer = tls
            .map(TlsConnectInfo::get_ref)
            .or(request.extensions().get());
        let peer = peer.ok_or_else(|| Status::internal("a call has no connection"))?;
        peer.count_request()?;
        let chain = tls.and_then(TlsConnectInfo::peer_certs).ok_or_else(|| {
            Status::unauthenticated("this coordinator requires mutual TLS, on loopback too; install the same release on both")
        })?;
        let certificate = self.authority.as_ref().map(|authority| {
            let certificate = authority.bind_certificate(chain);
            let name = certificate.verify_name().inspect_err(|rejection| {
                let (address, reason) = (peer.address, rejection.message());
                tracing::warn!(event = "connection_rejected", %address, "rejected a client at {address}: {reason}");
            })?;
            Ok::<_, Status>((certificate, name))
        });
        Ok(Caller {
            certificate: certificate.transpose()?,
            peer: peer.clone(),
        })
    }
}

/// For the error of a channel or semaphore that has been closed.
pub fn to_shutdown_status<E>(_: E) -> Status {
    Status::unavailable("the coordinator is stopping")
}
