//! Configures the gRPC server, and routes its calls.

use std::sync::Arc;

use anyhow::{Context, Result};
use fed_proto::wire::coordinator_server::{Coordinator, CoordinatorServer};
use fed_proto::{limits, wire};
use tokio::net::TcpListener;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use super::connection::{accept_connections, compute_connection_limit};
use super::service::{ResponseStream, Service};
use super::{control, transfer};
use crate::options::{CoordinatorOptions, Tls};

/// A client needs its control stream and one transfer, and earlier calls may still be closing.
const MAX_CALLS_PER_CONNECTION: u32 = 8;

/// Serves until `shutdown` completes and the last call has ended.
pub fn serve_clients<F: Future<Output = ()>>(
    listener: TcpListener,
    options: &CoordinatorOptions,
    service: Arc<Service>,
    other_routes: Routes,
    shutdown: F,
) -> Result<impl Future<Output = Result<()>> + use<F>> {
    let settings = &options.settings;
    let (ping_interval, ping_timeout) =
        limits::split_keepalive_timeout(settings.timeouts.keepalive);
    let builder = Server::builder()
        .initial_stream_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(limits::CONNECTION_WINDOW)
        .max_frame_size(limits::compute_max_frame_bytes(settings.client_count))
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(ping_interval))
        .http2_keepalive_timeout(Some(ping_timeout));
    let tls_config = match &options.tls {
        Tls::Certified { authority, hosts } => {
            authority.build_server_tls(options.listen_address, hosts)?
        }
        Tls::Loopback(secret) => secret.build_server_tls(),
    };
    let (mut tls_server, mut plaintext_server) = (builder.clone().tls_config(tls_config)?, builder);
    // On loopback, health checks need no secret. `Service::authenticate_call` rejects every other such call.
    let (plaintext_sender, plaintext_connections) = tokio::sync::mpsc::channel(1);
    let connections = accept_connections(
        listener,
        compute_connection_limit(settings.client_count, service.description.is_fleet),
        service
            .authority
            .is_none()
            .then(|| plaintext_sender.clone()),
    );
    Ok(async move {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<CoordinatorServer<Service>>().await;
        let service = CoordinatorServer::from_arc(service)
            .max_decoding_message_size(limits::MAX_MESSAGE_BYTES);
        let routes = other_routes
            .add_service(health_service)
            .add_service(service);
        // Keeps the plaintext server from ending when no listener holds a sender.
        let _plaintext_sender = plaintext_sender;
        let result = tokio::select! {
            result = tls_server
                .add_routes(routes.clone())
                .serve_with_incoming_shutdown(connections, shutdown) => result,
            result = plaintext_server
                .add_routes(routes)
                .serve_with_incoming(ReceiverStream::new(plaintext_connections)) => result,
        };
        result.context("cannot serve clients")
    })
}

#[tonic::async_trait]
impl Coordinator for Service {
    type JoinStream = ResponseStream<wire::ToClient>;
    type DownloadStream = ResponseStream<wire::Chunk>;

    async fn describe(
        &self,
        request: Request<wire::DescribeRequest>,
    ) -> Result<Response<wire::Run>, Status> {
        self.authenticate_call(&request)?;
        Ok(Response::new(self.description.clone()))
    }

    async fn join(
        &self,
        request: Request<Streaming<wire::FromClient>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let caller = self.authenticate_call(&request)?;
        control::open_control_stream(self, caller, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn download(
        &self,
        request: Request<wire::Blob>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        self.authenticate_call(&request)?;
        transfer::serve_download(self, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn upload(
        &self,
        request: Request<Streaming<wire::UploadPart>>,
    ) -> Result<Response<wire::Receipt>, Status> {
        let caller = self.authenticate_call(&request)?;
        transfer::receive_upload(self, &caller, request.into_inner()).await?;
        Ok(Response::new(wire::Receipt {}))
    }
}
