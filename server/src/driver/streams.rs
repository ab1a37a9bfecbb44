//! The open control streams: one for each client identity.

use std::collections::HashMap;
use std::sync::Arc;

use fed_federation::server::Event;
use fed_federation::{ClientId, Digest, ServerMessage};
use fed_proto::ServerMessageEncoder;
use prost::Message;
use tonic::Status;

use crate::grpc::Traffic;
use crate::input::{ControlStream, StreamId};

pub struct ControlStreams {
    open: HashMap<ClientId, ControlStream>,
    capacity: usize,
    labels_digest: Digest,
    encoder: ServerMessageEncoder,
    traffic: Arc<Traffic>,
}

impl ControlStreams {
    pub fn new(capacity: usize, labels_digest: Digest, traffic: Arc<Traffic>) -> Self {
        Self {
            open: HashMap::new(),
            capacity,
            labels_digest,
            encoder: Default::default(),
            traffic,
        }
    }

    pub fn count_open(&self) -> usize {
        self.open.len()
    }

    /// A newer stream replaces an older one under the same name, which may be that of a crashed process.
    pub fn admit_stream(&mut self, stream: ControlStream, labels: &[String]) -> Option<ClientId> {
        let (client, capacity) = (stream.client.clone(), self.capacity);
        if hash_labels(labels) != self.labels_digest {
            stream.reject_with(build_label_mismatch());
            return None;
        }
        if self.open.len() >= capacity && !self.open.contains_key(&client) {
            stream.reject_with(Status::resource_exhausted(format!(
                "this run already has all {capacity} clients; a run with more starts with `fed-server --clients N`"
            )));
            return None;
        }
        if let Some(older) = self.open.insert(client.clone(), stream) {
            older.reject_with(Status::already_exists(format!(
                "another connection has joined as {client}, and one identity counts once; \
                 give each client its own shard and its own --credentials file"
            )));
        }
        Some(client)
    }

    pub fn is_current(&self, client: &ClientId, id: StreamId) -> bool {
        self.open.get(client).is_some_and(|stream| stream.id == id)
    }

    /// Returns whether `id` was the client's current stream.
    pub fn close_stream(&mut self, client: &ClientId, id: StreamId) -> bool {
        self.is_current(client, id) && self.open.remove(client).is_some()
    }

    /// Closes the client's stream, if it has one.
    pub fn release_stream(&mut self, client: &ClientId) {
        self.open.remove(client);
    }

    /// Returns an event for the state machine if this closes the client's stream.
    pub fn send_message(&mut self, client: ClientId, message: ServerMessage) -> Option<Event> {
        let stream = self.open.get(&client)?;
        let references_model =
            matches!(message, ServerMessage::Task(_) | ServerMessage::Finished(_));
        if references_model
            && let Some(certificate) = &stream.certificate
            && let Err(rejection) = certificate.verify_name()
        {
            self.open.remove(&client)?.reject_with(rejection);
            return Some(Event::Evicted(client));
        }
        let message = self.encoder.encode_message(message);
        self.traffic.add_sent(message.encoded_len());
        // A full channel means that the client has stopped reading.
        stream.sender.try_send(Ok(Box::new(message))).err()?;
        self.open.remove(&client);
        Some(Event::Disconnected(client))
    }
}

pub fn hash_labels(labels: &[String]) -> Digest {
    Digest::from_bytes(serde_json::json!(labels).to_string().as_bytes())
}

pub fn build_label_mismatch() -> Status {
    Status::failed_precondition(
        "its label map is not this run's; under a shared classifier, every shard must come from one \
         `fed-sim split --data CORPUS --out DIR`",
    )
}
