//! The real client against a mock coordinator that violates the protocol.

use std::sync::{Arc, Mutex};

use fed_application::build_run_context;
use fed_federation::{ClientId, Digest, ModelRef, Task};
use fed_model::Model;
use fed_proto::limits::MAX_BLOB_BYTES;
use fed_proto::wire::coordinator_server::{Coordinator, CoordinatorServer};
use fed_proto::wire::{self, from_client, to_client};
use fed_secagg::Step;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use super::list_files;
use crate::harness::TestEnvironment;

/// Sends one task, and disconnects once the client has declined it.
struct MockCoordinator {
    run: wire::Run,
    task: wire::Task,
    /// The answer to any download.
    download: Vec<u8>,
    /// What the client sent besides its name, its public keys and a decline.
    leaked: Arc<Mutex<Vec<String>>>,
}

#[tonic::async_trait]
impl Coordinator for MockCoordinator {
    type JoinStream = ReceiverStream<Result<wire::ToClient, Status>>;
    type DownloadStream = tokio_stream::Once<Result<wire::Chunk, Status>>;

    async fn describe(
        &self,
        _: Request<wire::DescribeRequest>,
    ) -> Result<Response<wire::Run>, Status> {
        Ok(self.run.clone().into())
    }

    async fn join(
        &self,
        request: Request<Streaming<wire::FromClient>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let (sender, replies) = mpsc::channel(2);
        for body in [
            to_client::Body::Welcome(wire::Welcome {}),
            to_client::Body::Task(self.task.clone()),
        ] {
            sender
                .send(Ok(wire::ToClient { body: Some(body) }))
                .await
                .unwrap();
        }
        let (mut receiver, leaked) = (request.into_inner(), self.leaked.clone());
        tokio::spawn(async move {
            let _open = sender;
            while let Ok(Some(wire::FromClient { body: Some(body) })) = receiver.message().await {
                match body {
                    from_client::Body::Decline(_) => break,
                    from_client::Body::Hello(_) => {}
                    from_client::Body::Exchange(keys)
                        if keys.phase() == wire::exchange::Phase::Keys => {}
                    other => leaked.lock().unwrap().push(format!("{other:?}")),
                }
            }
        });
        Ok(ReceiverStream::new(replies).into())
    }

    async fn download(
        &self,
        _: Request<wire::Blob>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        Ok(tokio_stream::once(Ok(wire::Chunk {
            data: self.download.clone().into(),
        }))
        .into())
    }

    async fn upload(
        &self,
        _: Request<Streaming<wire::UploadPart>>,
    ) -> Result<Response<wire::Receipt>, Status> {
        self.leaked.lock().unwrap().push("an upload".into());
        Err(Status::aborted("unexpected upload"))
    }
}

impl MockCoordinator {
    fn get_frozen_blob(&mut self) -> &mut wire::Blob {
        self.task.model.as_mut().unwrap().frozen.as_mut().unwrap()
    }
}

/// `tamper` modifies a valid first round. The client must report `expected_error`, and leak nothing.
fn assert_rejected(expected_error: &str, tamper: impl FnOnce(&mut MockCoordinator)) {
    let env = TestEnvironment::new(3, |config| config.federation.population_statistics = false);
    let model = Model::build_initial(&env.config, None, &[], 0).unwrap();
    let (frozen, weights) = (
        model.serialize_frozen_part(&env.config).unwrap(),
        model.flatten_trainable_weights(&env.config).unwrap(),
    );
    let task = Task {
        attempt: 1,
        step: Step::Round(1),
        model: ModelRef {
            frozen: Digest::from_bytes(&frozen),
            weights: Digest::from_bytes(bytemuck::cast_slice(&weights)),
            population: None,
        },
        cohort: env
            .shards
            .iter()
            .map(|shard| ClientId::new(&shard.id).unwrap())
            .collect(),
        nonce: 0,
        initial_weights: None,
        initial_population: None,
    };
    let context = build_run_context("mock", 0, &env.config);
    let leaked = Arc::<Mutex<_>>::default();
    let mut mock = MockCoordinator {
        run: (&context).into(),
        task: (&task).into(),
        download: frozen,
        leaked: leaked.clone(),
    };
    tamper(&mut mock);

    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], env.port).into()).unwrap();
    let server = Server::builder().tls_config(env.open_loopback_secret().build_server_tls());
    runtime.spawn(
        server
            .unwrap()
            .serve_with_incoming(CoordinatorServer::new(mock), incoming),
    );
    let before = list_files(&env.get_path(""));
    env.start_client(0, "--retry-for 0")
        .expect_error(&[expected_error]);
    assert_eq!(*leaked.lock().unwrap(), [""; 0]);
    assert_eq!(list_files(&env.get_path("")), before);
}

#[test]
fn a_run_id_with_path_traversal_is_rejected() {
    assert_rejected("cannot be a name", |mock| {
        mock.run.id = "../../outside".into()
    });
}

#[test]
fn a_cohort_below_the_minimum_is_declined() {
    assert_rejected("cohort has 2", |mock| {
        mock.task.cohort = "client-000\nclient-001".into()
    });
}

#[test]
fn a_step_outside_the_config_is_declined() {
    assert_rejected("not in this run's config", |mock| {
        mock.task.set_kind(wire::task::Kind::Statistics)
    });
}

#[test]
fn a_download_over_the_limit_or_its_declared_length_is_rejected() {
    assert_rejected("over the limit", |mock| {
        mock.get_frozen_blob().length = MAX_BLOB_BYTES + 1
    });
    assert_rejected("declared length", |mock| mock.download.push(0));
}

#[test]
fn weights_of_the_wrong_length_are_rejected() {
    assert_rejected("where this model has", |mock| {
        mock.task
            .model
            .as_mut()
            .unwrap()
            .weights
            .as_mut()
            .unwrap()
            .length = MAX_BLOB_BYTES;
    });
}
