//! The agent's control socket: one JSON line in each direction.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufReader};

use super::logic::{Request, Status};

const MAX_MESSAGE_BYTES: u64 = 16 << 10;
/// For a request that does not wait for the user.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
pub const REQUEST_READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlRequest {
    Status,
    Resume,
    Privileged(Request),
}

/// The status after the request, or why it was refused.
pub type ControlReply = Result<Status, String>;

/// `None` if no agent is running.
pub async fn send_request(directory: &Path, request: ControlRequest) -> Result<Option<Status>> {
    let stream = match transport::connect_stream(directory).await {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        connected => connected.context("cannot connect to the agent")?,
    };
    let mut stream = BufReader::new(stream);
    write_message(&mut stream, &request).await?;
    let timeout = match request {
        ControlRequest::Privileged(_) => Duration::MAX,
        _ => REPLY_TIMEOUT,
    };
    let reply = tokio::time::timeout(timeout, read_message::<ControlReply>(&mut stream)).await;
    let reply = reply.unwrap_or_else(|elapsed| Err(elapsed.into()));
    match reply.context("the agent did not reply")? {
        Ok(status) => Ok(Some(status)),
        Err(reason) => bail!("{reason}"),
    }
}

pub async fn read_message<T: DeserializeOwned>(
    stream: &mut (impl AsyncBufRead + Unpin),
) -> Result<T> {
    let mut line = Vec::new();
    let mut stream = stream.take(MAX_MESSAGE_BYTES);
    if stream.read_until(b'\n', &mut line).await? == 0 {
        bail!("the connection was closed");
    }
    // Serde's message could quote a key.
    (serde_json::from_slice(&line).ok()).context("a message is malformed")
}

pub async fn write_message(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(stream.write_all(&line).await?)
}

/// Returns when the peer closes `stream`, or breaks the protocol by sending more.
pub async fn wait_for_close(stream: &mut (impl AsyncRead + Unpin)) {
    stream.read_u8().await.ok();
}

pub use transport::{Listener, Stream};

#[cfg(unix)]
mod transport {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use tokio::net::UnixListener;
    pub use tokio::net::UnixStream as Stream;

    /// In the agent's directory, which only its user can enter.
    pub struct Listener(UnixListener);

    impl Listener {
        /// The caller holds the directory's lock, so an existing socket is stale.
        pub fn bind(directory: &Path) -> io::Result<Self> {
            let (path, _handle) = get_socket_path(directory)?;
            fs::remove_file(&path).ok();
            UnixListener::bind(path).map(Self)
        }

        /// Also returns the peer's process ID.
        pub async fn accept_stream(&mut self) -> io::Result<(Stream, Option<u32>)> {
            let (stream, _) = self.0.accept().await?;
            let process_id = stream.peer_cred()?.pid().map(i32::cast_unsigned);
            Ok((stream, process_id))
        }
    }

    pub async fn connect_stream(directory: &Path) -> io::Result<Stream> {
        let (path, _handle) = get_socket_path(directory)?;
        Stream::connect(path).await
    }

    /// A socket's path has at most 107 bytes, so on Linux it goes through the open directory.
    fn get_socket_path(directory: &Path) -> io::Result<(PathBuf, File)> {
        let handle = File::open(directory)?;
        let directory = match cfg!(target_os = "linux") {
            true => format!("/proc/self/fd/{}", handle.as_raw_fd()).into(),
            false => directory.to_owned(),
        };
        Ok((directory.join("control.sock"), handle))
    }
}

#[cfg(windows)]
mod transport {
    use std::io;
    use std::path::Path;

    pub use tokio::net::windows::named_pipe::NamedPipeServer as Stream;
    use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient, ServerOptions};

    /// By default only the pipe's creator and administrators may write to it.
    pub struct Listener {
        name: String,
        next_instance: Stream,
    }

    impl Listener {
        pub fn bind(directory: &Path) -> io::Result<Self> {
            let name = get_pipe_name(directory);
            let next_instance = (ServerOptions::new().first_pipe_instance(true)).create(&name)?;
            Ok(Self {
                name,
                next_instance,
            })
        }

        pub async fn accept_stream(&mut self) -> io::Result<(Stream, Option<u32>)> {
            self.next_instance.connect().await?;
            let next_instance = ServerOptions::new().create(&self.name)?;
            let stream = std::mem::replace(&mut self.next_instance, next_instance);
            Ok((stream, None))
        }
    }

    pub async fn connect_stream(directory: &Path) -> io::Result<NamedPipeClient> {
        ClientOptions::new().open(get_pipe_name(directory))
    }

    fn get_pipe_name(directory: &Path) -> String {
        let digest = fed_federation::Digest::from_bytes(directory.as_os_str().as_encoded_bytes());
        format!(r"\\.\pipe\keystroke-agent-{:.16}", digest.to_hex())
    }
}
