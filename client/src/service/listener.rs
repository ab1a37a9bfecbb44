//! Accepts HTTP connections, with TLS, limits and timeouts, for which `axum::serve` has no settings.

use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use fed_shell::quote_word;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::limits::{
    HEADER_TIMEOUT, MAX_CONNECTION_COUNT, MAX_HEADER_BYTES, TLS_HANDSHAKE_TIMEOUT,
};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// Closing a socket with unread input resets it, and the peer may then lose an early refusal. That
/// input is therefore discarded first, within these limits.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LINGER_BYTES: u64 = 64 << 20;

pub struct Listener {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> std::io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        Ok(Self {
            listener,
            tls: None,
        })
    }

    /// Both files are PEM. `chain_path` starts with the server's own certificate.
    pub fn enable_tls(&mut self, chain_path: &Path, key_path: &Path) -> Result<()> {
        let chain = CertificateDer::pem_file_iter(chain_path).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read {}", quote_word(chain_path)))?;
        let key = PrivateKeyDer::from_pem_file(key_path)
            .with_context(|| format!("cannot read a private key in {}", quote_word(key_path)))?;
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum algorithms, but is the only provider linked"
        )]
        let builder = rustls::ServerConfig::builder();
        let config = builder
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("--tls-cert and --tls-key are not a certificate and its key")?;
        self.tls = Some(Arc::new(config).into());
        Ok(())
    }

    pub fn get_address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn get_url(&self) -> std::io::Result<String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Ok(format!("{scheme}://{}/", self.get_address()?))
    }

    /// Serves until `stop` completes, then finishes the calls in progress and returns its output.
    pub async fn serve_until<T>(mut self, router: Router, stop: impl Future<Output = T>) -> T {
        let (mut stop, shutdown) = (pin!(stop), CancellationToken::new());
        let mut connections = JoinSet::new();
        let output = loop {
            tokio::select! {
                biased;
                output = &mut stop => break output,
                Some(_) = connections.join_next() => {}
                (socket, _) = axum::serve::Listener::accept(&mut self.listener) => {
                    if connections.len() < MAX_CONNECTION_COUNT {
                        let tls = self.tls.clone();
                        connections.spawn(serve_socket(socket, tls, router.clone(), shutdown.clone()));
                    }
                }
            }
        };
        drop(self);
        shutdown.cancel();
        let drain = async { while connections.join_next().await.is_some() {} };
        timeout(SHUTDOWN_TIMEOUT, drain).await.ok();
        output
    }
}

async fn serve_socket(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    shutdown: CancellationToken,
) {
    socket.set_nodelay(true).ok();
    match tls {
        None => serve_connection(socket, router, shutdown).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(TLS_HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
                serve_connection(stream, router, shutdown).await;
            }
        }
    }
}

async fn serve_connection(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    shutdown: CancellationToken,
) {
    {
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router));
        let mut connection = pin!(connection);
        if shutdown
            .run_until_cancelled(&mut connection)
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
            return;
        }
    }
    let linger = async {
        stream.shutdown().await.ok();
        tokio::io::copy(&mut stream.take(MAX_LINGER_BYTES), &mut tokio::io::sink()).await
    };
    timeout(LINGER_TIMEOUT, linger).await.ok();
}
