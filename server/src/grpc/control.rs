//! A client's control stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use fed_proto::limits::HANDSHAKE_TIMEOUT;
use fed_proto::wire::{FromClient, ToClient, from_client};
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::service::{Caller, ResponseStream, Service, to_shutdown_status};
use crate::input::{ControlStream, Input};

/// A client that leaves more messages unread is disconnected.
const MAX_UNREAD_MESSAGES: usize = 32;

pub async fn open_control_stream(
    service: &Service,
    caller: Caller,
    mut stream: Streaming<FromClient>,
) -> Result<ResponseStream<ToClient>, Status> {
    let first = tokio::time::timeout(HANDSHAKE_TIMEOUT, stream.message()).await;
    let first = first
        .map_err(|_| Status::deadline_exceeded("timed out waiting for the hello message"))??;
    let Some(from_client::Body::Hello(hello)) = first.and_then(|message| message.body) else {
        return Err(Status::invalid_argument(
            "the first message must be a hello",
        ));
    };
    if service.description.is_fleet && hello.run == service.description.id {
        return Err(Status::failed_precondition(
            "it serves a fleet, which this release cannot join; install the coordinator's release",
        ));
    }
    let run = service.get_run()?;
    if hello.run != run.description.id {
        return Err(Status::unavailable(
            "another run now listens at this address",
        ));
    }
    let client = caller.resolve_client_id(&hello.client)?;
    let certificate = caller.certificate.map(|(certificate, _)| certificate);
    let id = service.next_stream_id.fetch_add(1, Ordering::Relaxed);
    let (sender, replies) = mpsc::channel(MAX_UNREAD_MESSAGES);
    // Only the driver keeps the response stream open, so that it ends when the driver drops it.
    let weak_sender = sender.downgrade();
    run.send_input(Input::Connected {
        stream: ControlStream {
            client: client.clone(),
            id,
            sender,
            certificate: certificate.clone(),
        },
        labels: hello.labels,
        fingerprint: hello.fingerprint,
    })?;
    caller.peer.mark_joined();

    let (inputs, traffic) = (run.inputs.clone(), run.traffic.clone());
    tokio::spawn(async move {
        let in_flight = Arc::new(Semaphore::new(1));
        let read = async {
            while let Some(message) = stream.message().await? {
                caller.peer.count_request()?;
                traffic.add_received(message.encoded_len());
                let permit = in_flight
                    .clone()
                    .acquire_owned()
                    .await
                    .map_err(to_shutdown_status)?;
                if let Some(message) = fed_proto::parse_client_message(message) {
                    inputs
                        .send(Input::Received(client.clone(), id, message, permit))
                        .map_err(to_shutdown_status)?;
                }
            }
            Ok(())
        };
        let rejected = async {
            match certificate {
                Some(certificate) => certificate.wait_until_rejected().await,
                None => std::future::pending().await,
            }
        };
        let result = tokio::select! {
            result = read => result,
            rejection = rejected => {
                tracing::warn!(event = "connection_rejected", %client, "{client} is disconnected: {}", rejection.message());
                Err(rejection)
            }
        };
        if let (Err(status), Some(sender)) = (result, weak_sender.upgrade()) {
            sender.try_send(Err(status)).ok();
        }
        inputs.send(Input::Disconnected(client, id)).ok();
    });
    Ok(Box::pin(
        ReceiverStream::new(replies).map(|reply| reply.map(|message| *message)),
    ))
}
