//! One control stream: feeds events to the state machine, and executes its actions.

use std::future::pending;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fed_federation::client::{Action, ClientApp, ClientStateMachine, Event};
use fed_federation::{ClientMessage, ModelRef, ServerMessage, Task};
use fed_proto::limits::{CHUNK_TIMEOUT, HANDSHAKE_TIMEOUT, RateLimiter};
use fed_proto::wire::{FromClient, Hello, ToClient};
use fed_secagg::Step;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::errors::describe_error;
use crate::participation_record::ParticipationRecord;
use crate::survivor_log::bind_survivors;
use crate::transfer::upload_blob;
use crate::worker::Worker;

/// For the coordinator to acknowledge the last message by closing the stream.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The computation or upload in progress. It yields an event for the state machine.
type Job = Pin<Box<dyn Future<Output = Event> + Send>>;

pub struct Session<A: ClientApp> {
    worker: Arc<Worker<A>>,
    sender: mpsc::Sender<FromClient>,
    receiver: Streaming<ToClient>,
    rate_limiter: RateLimiter,
}

impl<A: ClientApp> Session<A> {
    /// Returns once the coordinator has admitted the client.
    pub async fn open(worker: Worker<A>) -> Result<Self> {
        let Worker {
            client,
            app,
            run,
            connection,
            ..
        } = &worker;
        let labels = if run.settings.requires_labels {
            app.get_labels()
        } else {
            &[]
        };
        let hello = Hello {
            run: run.run_id.clone(),
            client: client.to_string(),
            labels: labels.to_vec(),
            fingerprint: app.compute_fingerprint(),
        };
        let (sender, requests) = mpsc::channel(4);
        sender.send(hello.into()).await?;
        let response = timeout(
            HANDSHAKE_TIMEOUT,
            connection.clone().join(ReceiverStream::new(requests)),
        )
        .await;
        let mut session = Self {
            worker: Arc::new(worker),
            sender,
            receiver: response.context("it does not answer")??.into_inner(),
            rate_limiter: RateLimiter::default(),
        };
        while session.receive_message().await? != ServerMessage::Welcome {}
        Ok(session)
    }

    pub fn get_run_id(&self) -> &str {
        &self.worker.run.run_id
    }

    /// Takes part until the run has ended. Returns the model's directory, if the process saves one.
    pub async fn run_event_loop(mut self) -> Result<Option<PathBuf>> {
        let worker = self.worker.clone();
        let Worker {
            client,
            process,
            run,
            ..
        } = &*worker;
        let ledger = process.settings.ledger.clone();
        let key = ParticipationRecord::format_key(&run.run_id, client);
        let (mut record, participation_log) =
            spawn_blocking(|| ParticipationRecord::open(ledger, key)).await??;
        let (ledger, client_id) = (process.settings.ledger.clone(), client.clone());
        let mut state_machine = ClientStateMachine::new(
            run.clone(),
            client.clone(),
            process.settings.min_cohort_size,
            participation_log,
        )
        .with_survivor_log(Box::new(move |scope, survivors| {
            bind_survivors(&*ledger, &client_id, scope, survivors)
        }));
        let mut job: Job = Box::pin(pending());
        let mut step = None;
        loop {
            let event = tokio::select! {
                message = self.receive_message() => Event::Received(message?),
                event = &mut job => {
                    job = Box::pin(pending());
                    event
                }
            };
            // Masking and writing the logs would keep this thread from answering pings.
            let handle_event = move || {
                let actions =
                    state_machine.handle_event(event, &mut |bytes| record.store_log(bytes));
                (actions, state_machine, record)
            };
            let actions;
            (actions, state_machine, record) =
                process.compute_pool.run_short_job(handle_event).await?;
            for action in actions {
                match action {
                    Action::Send(message) => self.send_message(message).await?,
                    Action::ComputeUpdate(task) => {
                        step = Some(task.step);
                        job = Box::pin(compute_update(worker.clone(), task))
                    }
                    Action::Upload { attempt, bytes } => {
                        let step = step.context("an upload has no task")?;
                        job = Box::pin(upload_update(worker.clone(), step, attempt, bytes))
                    }
                    Action::CancelJob => job = Box::pin(pending()),
                    Action::SaveModel(model) => {
                        drop(job);
                        return Box::pin(self.save_and_close(model)).await;
                    }
                }
            }
        }
    }

    async fn receive_message(&mut self) -> Result<ServerMessage> {
        loop {
            let message = self
                .receiver
                .message()
                .await?
                .ok_or_else(build_closed_status)?;
            self.rate_limiter.acquire_request(Instant::now())?;
            if let Some(message) = fed_proto::parse_server_message(message)? {
                return Ok(message);
            }
        }
    }

    async fn send_message(&mut self, message: ClientMessage) -> Result<(), Status> {
        let result = self
            .sender
            .send_timeout(message.into(), CHUNK_TIMEOUT)
            .await;
        result.map_err(|_| build_closed_status())
    }

    async fn save_and_close(mut self, model: ModelRef) -> Result<Option<PathBuf>> {
        let directory = self.worker.save_model(model).await?;
        // The model is stored, so no later error is a failure.
        self.send_message(ClientMessage::ModelSaved).await.ok();
        drop(self.sender);
        timeout(SHUTDOWN_TIMEOUT, self.receiver.message())
            .await
            .ok();
        Ok(directory)
    }
}

const CLOSED_MESSAGE: &str = "it has closed the connection";

fn build_closed_status() -> Status {
    Status::unavailable(CLOSED_MESSAGE)
}

/// Whether the coordinator ended the control stream in order, as a fleet's does after each task.
pub fn is_orderly_close(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<Status>()).is_some_and(|status| status.message() == CLOSED_MESSAGE)
}

async fn compute_update<A: ClientApp>(worker: Arc<Worker<A>>, task: Arc<Task>) -> Event {
    let (attempt, step) = (task.attempt, task.step);
    match worker.clone().compute_update(task).await {
        Ok(update) => Event::UpdateComputed { attempt, update },
        Err(error) => {
            let (client, reason) = (&worker.client, describe_error(&error));
            tracing::warn!(event = "task_failed", %client, "{client} cannot contribute to {step}: {reason}");
            Event::Failed { attempt }
        }
    }
}

async fn upload_update<A: ClientApp>(
    worker: Arc<Worker<A>>,
    step: Step,
    attempt: u64,
    bytes: Vec<u8>,
) -> Event {
    let upload = async {
        worker.charge_upload(step).await?;
        upload_blob(&worker.connection, &worker.client, attempt, bytes).await
    };
    let result = timeout(worker.run.settings.timeouts.round, upload).await;
    let Err(error) = result.map_err(Into::into).flatten() else {
        return pending().await;
    };
    let (client, reason) = (&worker.client, describe_error(&error));
    tracing::warn!(event = "upload_failed", %client, "{client} could not upload: {reason}");
    Event::Failed { attempt }
}
