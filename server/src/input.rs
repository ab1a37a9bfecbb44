//! What the gRPC service sends to the driver.

use std::fs::File;
use std::io::{self, Read, Seek};

use fed_federation::{ClientId, ClientMessage, Eligibility};
use fed_proto::wire::ToClient;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tonic::Status;

use crate::grpc::authorization::PeerCertificate;

pub enum Input {
    Connected {
        stream: ControlStream,
        labels: Vec<String>,
        /// Of the client's data.
        fingerprint: u64,
    },
    Disconnected(ClientId, StreamId),
    /// A client of a fleet takes part in the run, or asks to.
    CheckedIn {
        client: ClientId,
        fingerprint: u64,
        eligibility: Eligibility,
        reply: oneshot::Sender<Assignment>,
    },
    /// A client of a fleet has become unavailable.
    Withdrawn(ClientId),
    /// The stream reads no further message until the permit is dropped.
    Received(ClientId, StreamId, ClientMessage, OwnedSemaphorePermit),
    /// Asks for the length of the upload that is awaited, if one is.
    UploadRequested {
        client: ClientId,
        attempt: u64,
        reply: oneshot::Sender<Option<usize>>,
    },
    Uploaded {
        client: ClientId,
        attempt: u64,
        spool: Spool,
    },
    Fatal(anyhow::Error),
}

/// The driver's answer to a check-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignment {
    /// The run has no room for the client.
    Rejected,
    Wait,
    Task,
}

/// Distinguishes a client's streams when it reconnects.
pub type StreamId = u64;

/// The sending half of a client's control stream.
pub struct ControlStream {
    pub client: ClientId,
    pub id: StreamId,
    /// Messages are boxed, because a channel preallocates 32 slots.
    pub sender: mpsc::Sender<Result<Box<ToClient>, Status>>,
    /// `None` under a loopback secret.
    pub certificate: Option<PeerCertificate>,
}

impl ControlStream {
    pub fn reject_with(self, status: Status) {
        let (client, reason) = (&self.client, status.message());
        tracing::warn!(event = "connection_rejected", %client, "rejected a connection of {client}: {reason}");
        self.sender.try_send(Err(status)).ok();
    }
}

/// A complete upload that is queued for the driver.
pub enum Spool {
    Memory {
        bytes: Vec<u8>,
        _permit: OwnedSemaphorePermit,
    },
    Disk(File),
}

impl Spool {
    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Memory { bytes, .. } => Ok(bytes),
            Self::Disk(mut file) => {
                let mut bytes = Vec::new();
                file.rewind()?;
                file.read_to_end(&mut bytes)?;
                Ok(bytes)
            }
        }
    }
}
