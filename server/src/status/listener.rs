//! Limits on the status server's connections, for which `axum::serve` has no settings.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::serve::Listener;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub(super) const MAX_CONNECTIONS: usize = 64;
pub(super) const MAX_REQUEST_BYTES: usize = 16 * 1024;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps each socket in a task of its own and gives axum a pipe, so that it can close the socket.
pub(super) struct LimitedListener {
    pub listener: TcpListener,
    pub connections: JoinSet<()>,
}

impl Listener for LimitedListener {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        loop {
            let (socket, address) = Listener::accept(&mut self.listener).await;
            while self.connections.try_join_next().is_some() {}
            if self.connections.len() < MAX_CONNECTIONS {
                let (server_end, socket_end) = tokio::io::duplex(MAX_REQUEST_BYTES);
                let relay =
                    tokio::time::timeout(CONNECTION_TIMEOUT, relay_bytes(socket, socket_end));
                self.connections.spawn(async { drop(relay.await) });
                return (server_end, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Returns when the server has closed its end of `pipe`.
async fn relay_bytes(mut socket: TcpStream, pipe: DuplexStream) -> io::Result<u64> {
    let (socket_reader, mut socket_writer) = socket.split();
    let (mut pipe_reader, mut pipe_writer) = tokio::io::split(pipe);
    let relay_request = async {
        let mut request = socket_reader.take(MAX_REQUEST_BYTES as u64);
        copy(&mut request, &mut pipe_writer).await.ok();
        pipe_writer.shutdown().await.ok();
        std::future::pending().await
    };
    tokio::select! {
        byte_count = copy(&mut pipe_reader, &mut socket_writer) => byte_count,
        never = relay_request => never,
    }
}
