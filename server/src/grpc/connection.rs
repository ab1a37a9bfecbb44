//! Limits on connections: their number, the time to join, and the request rate.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fed_proto::limits::{HANDSHAKE_TIMEOUT, RateLimiter};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Sleep, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::transport::server::Connected;

/// Every client may reconnect before its old connection times out, and health checks also connect.
/// A fleet's other clients check in meanwhile: 1,024 connections are six seconds of 100,000 clients.
pub fn compute_connection_limit(client_count: usize, is_fleet: bool) -> usize {
    2 * client_count + if is_fleet { 1024 } else { 256 }
}

/// The state that the calls on one connection share.
pub struct Peer {
    pub address: SocketAddr,
    has_joined: AtomicBool,
    rate_limiter: Mutex<RateLimiter>,
}

impl Peer {
    fn new(address: SocketAddr) -> Self {
        Self {
            address,
            has_joined: AtomicBool::new(false),
            rate_limiter: Mutex::default(),
        }
    }

    /// Exempts the connection from [`HANDSHAKE_TIMEOUT`].
    pub fn mark_joined(&self) {
        self.has_joined.store(true, Ordering::Relaxed);
    }

    pub fn count_request(&self) -> Result<(), Status> {
        self.rate_limiter
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .acquire_request(Instant::now())
    }
}

pub struct Connection {
    socket: TcpStream,
    peer: Arc<Peer>,
    handshake_timer: Pin<Box<Sleep>>,
    _permit: OwnedSemaphorePermit,
}

type ConnectionSender = mpsc::Sender<io::Result<Connection>>;

/// Connections over `limit` are closed immediately. Listening ends when the stream is dropped.
///
/// With `plaintext`, connections that do not start a TLS handshake are sent there.
pub fn accept_connections(
    listener: TcpListener,
    limit: usize,
    plaintext: Option<ConnectionSender>,
) -> ReceiverStream<io::Result<Connection>> {
    let (accepted, connections) = mpsc::channel(1);
    let permits = Arc::new(Semaphore::new(limit));
    tokio::spawn(async move {
        loop {
            let incoming = tokio::select! {
                incoming = listener.accept() => incoming,
                () = accepted.closed() => return,
            };
            let (socket, address) = match incoming {
                Ok(incoming) => incoming,
                Err(error) => {
                    // Most likely out of file descriptors, so an immediate retry would busy-loop.
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let Ok(permit) = permits.clone().try_acquire_owned() else {
                tracing::debug!(%address, limit, "rejected a connection over the limit");
                continue;
            };
            // tonic sets this only on sockets that it accepts itself.
            socket.set_nodelay(true).ok();
            let (peer, handshake_timer) = (
                Arc::new(Peer::new(address)),
                Box::pin(sleep(HANDSHAKE_TIMEOUT)),
            );
            let connection = Connection {
                socket,
                peer,
                handshake_timer,
                _permit: permit,
            };
            match plaintext.clone() {
                Some(plaintext) => drop(tokio::spawn(route_by_first_byte(
                    connection,
                    accepted.clone(),
                    plaintext,
                ))),
                None => drop(accepted.send(Ok(connection)).await),
            }
        }
    });
    ReceiverStream::new(connections)
}

async fn route_by_first_byte(
    connection: Connection,
    tls: ConnectionSender,
    plaintext: ConnectionSender,
) {
    // The content type of a handshake record (RFC 8446, section 5.1).
    const TLS_HANDSHAKE: u8 = 22;
    let mut first_byte = [0];
    if let Ok(Ok(1)) = timeout(HANDSHAKE_TIMEOUT, connection.socket.peek(&mut first_byte)).await {
        let server = if first_byte == [TLS_HANDSHAKE] {
            tls
        } else {
            plaintext
        };
        server.send(Ok(connection)).await.ok();
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.peer.has_joined.load(Ordering::Relaxed)
            && self.handshake_timer.as_mut().poll(cx).is_ready()
        {
            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
        }
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio_stream::StreamExt;

    use super::*;

    #[tokio::test]
    async fn a_connection_over_the_limit_is_closed_and_an_idle_one_releases_its_permit() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut connections = accept_connections(listener, 1, None);
        let _idle = TcpStream::connect(address).await.unwrap();
        let mut first = connections.next().await.unwrap().unwrap();
        let mut extra = TcpStream::connect(address).await.unwrap();
        assert_eq!(extra.read(&mut [0]).await.unwrap(), 0);

        tokio::time::pause();
        assert_eq!(
            first.read(&mut [0]).await.unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        drop(first);
        let _next = TcpStream::connect(address).await.unwrap();
        assert!(connections.next().await.unwrap().is_ok());
    }
}
