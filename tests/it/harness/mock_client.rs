//! A client that follows the protocol only as far as a test tells it to.

use fed_client::KeystrokeClientApp;
use fed_federation::client::{Action, ClientApp, ClientStateMachine, ClientUpdate, Event};
use fed_federation::{ClientId, ClientMessage, Digest, RunContext};
use fed_proto::wire::coordinator_client::CoordinatorClient;
use fed_proto::wire::upload_part::{Header, Part};
use fed_proto::wire::{DescribeRequest, FromClient, Hello, ToClient, UploadPart};
use fed_secagg::{MIN_COHORT_SIZE, ParticipationLog};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use super::TestEnvironment;

/// Its runtime answers pings whatever the test is doing.
pub struct MockClient {
    name: String,
    state_machine: ClientStateMachine,
    connection: CoordinatorClient<Channel>,
    sender: mpsc::Sender<FromClient>,
    receiver: Streaming<ToClient>,
    attempt: u64,
    /// The length of an update, if it is not the number of trainable weights.
    pub value_count: Option<usize>,
    runtime: Runtime,
}

impl MockClient {
    pub fn join_run(env: &TestEnvironment, name: &str) -> Self {
        Self::join_with_fingerprint(env, name, 0)
    }

    pub fn join_with_fingerprint(env: &TestEnvironment, name: &str, fingerprint: u64) -> Self {
        let runtime = Runtime::new().unwrap();
        let (sender, requests) = mpsc::channel(8);
        let (connection, run, receiver) = runtime.block_on(async {
            let endpoint =
                Endpoint::from_shared(format!("https://127.0.0.1:{}", env.port)).unwrap();
            let endpoint = endpoint.tls_config(env.open_loopback_secret().build_client_tls());
            let mut connection = CoordinatorClient::connect(endpoint.unwrap()).await.unwrap();
            let run = connection
                .describe(DescribeRequest {})
                .await
                .unwrap()
                .into_inner();
            let hello = Hello {
                run: run.id.clone(),
                client: name.into(),
                labels: Vec::new(),
                fingerprint,
            };
            sender.send(hello.into()).await.unwrap();
            let response = connection.join(ReceiverStream::new(requests)).await;
            (connection, run, response.unwrap().into_inner())
        });
        let (settings, app_config) = KeystrokeClientApp::parse_config(&run.config).unwrap();
        let context = RunContext {
            run_id: run.id,
            seed: run.seed,
            settings,
            app_config,
        };
        let id = ClientId::new(name).unwrap();
        Self {
            name: name.into(),
            state_machine: ClientStateMachine::new(
                context,
                id,
                MIN_COHORT_SIZE,
                ParticipationLog::default(),
            ),
            connection,
            sender,
            receiver,
            attempt: 0,
            value_count: None,
            runtime,
        }
    }

    /// Answers the coordinator with an update that changes every weight by `delta`. Returns the
    /// next upload unsent, or `None` once the run has ended.
    pub fn prepare_upload(&mut self, delta: f32) -> Option<Vec<u8>> {
        let mut computed = None;
        loop {
            let event = computed.take().or_else(|| {
                let message = self.runtime.block_on(self.receiver.message()).ok()??;
                fed_proto::parse_server_message(message)
                    .unwrap()
                    .map(Event::Received)
            })?;
            for action in self.state_machine.handle_event(event, &mut |_| Ok(())) {
                match action {
                    Action::Send(message) => self.send_message(message),
                    Action::ComputeUpdate(task) => {
                        let weight_count = task.model.weights.count_bytes() / size_of::<f32>();
                        let values = vec![delta; self.value_count.unwrap_or(weight_count)];
                        let update = ClientUpdate {
                            values,
                            example_count: 50,
                            metrics: Vec::new(),
                        };
                        let attempt = task.attempt;
                        self.attempt = attempt;
                        computed = Some(Event::UpdateComputed { attempt, update });
                    }
                    Action::Upload { bytes, .. } => return Some(bytes),
                    Action::CancelJob => {}
                    Action::SaveModel(_) => self.send_message(ClientMessage::ModelSaved),
                }
            }
        }
    }

    fn send_message(&self, message: ClientMessage) {
        self.sender.blocking_send(message.into()).unwrap();
    }

    /// Declares the digest of `declared`, and sends `sent`.
    pub fn send_mismatched_upload(&mut self, declared: &[u8], sent: &[u8]) -> Result<(), Status> {
        let header = Header {
            client: self.name.clone(),
            attempt: self.attempt,
            content: Some(Digest::from_bytes(declared).into()),
        };
        let parts = [Part::Header(header), Part::Data(sent.to_vec().into())]
            .map(|part| UploadPart { part: Some(part) });
        self.runtime
            .block_on(self.connection.upload(tokio_stream::iter(parts)))
            .map(drop)
    }

    pub fn send_upload(&mut self, bytes: &[u8]) -> Result<(), Status> {
        self.send_mismatched_upload(bytes, bytes)
    }

    /// Follows the protocol until the run has ended.
    pub fn run_to_completion(mut self, delta: f32) {
        while let Some(upload) = self.prepare_upload(delta) {
            self.send_upload(&upload).unwrap();
        }
    }
}
