//! Decides what may leave a client. Events go in and actions come out; the only I/O is through the
//! callbacks that store its logs.

use std::io;
use std::sync::Arc;

use fed_secagg::{Error, ParticipationLog, Phase, SecAggClient, Step};

use super::app::ClientUpdate;
use crate::digest::Digest;
use crate::messages::{ClientMessage, Exchange, ModelRef, ServerMessage, Task};
use crate::names::ClientId;
use crate::run_context::{RunContext, SeedDomain};

pub enum Event {
    Received(ServerMessage),
    /// The result of [`Action::ComputeUpdate`].
    UpdateComputed {
        attempt: u64,
        update: ClientUpdate,
    },
    /// The computation or the upload has failed.
    Failed {
        attempt: u64,
    },
}

/// Every action but `Send` replaces the job in progress.
pub enum Action {
    Send(ClientMessage),
    ComputeUpdate(Arc<Task>),
    Upload {
        attempt: u64,
        bytes: Vec<u8>,
    },
    CancelJob,
    /// Save the finished model, confirm it, and disconnect.
    SaveModel(ModelRef),
}

/// Durably stores a serialized participation log.
pub type StoreLog<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

/// Durably binds a noise scope to the digest of a sum's survivors. Returns false if the scope is
/// bound to other survivors.
pub type BindSurvivors = Box<dyn Fn(Digest, &str) -> io::Result<bool> + Send>;

/// Lasts for one connection. Only its logs outlive it.
pub struct ClientStateMachine {
    context: RunContext,
    client: ClientId,
    min_cohort_size: usize,
    participation_log: ParticipationLog,
    bind_survivors: Option<BindSurvivors>,
    attempt: Option<Attempt>,
}

/// Keys are exchanged while the client trains, so `peer_shares` and `upload` arrive in either order.
struct Attempt {
    task: Arc<Task>,
    /// `None` if the step is unmasked.
    participant: Option<SecAggClient>,
    peer_shares: Option<Vec<u8>>,
    upload: Option<Vec<u8>>,
    /// The last phase that the coordinator started.
    phase: Phase,
}

impl Attempt {
    fn build_reply(&self, payload: Vec<u8>) -> Action {
        Action::Send(ClientMessage::Exchange(Exchange {
            attempt: self.task.attempt,
            phase: self.phase,
            payload,
        }))
    }
}

impl ClientStateMachine {
    /// The client declines a masked sum over fewer than `min_cohort_size` clients.
    pub fn new(
        context: RunContext,
        client: ClientId,
        min_cohort_size: usize,
        participation_log: ParticipationLog,
    ) -> Self {
        Self {
            context,
            client,
            min_cohort_size,
            participation_log,
            bind_survivors: None,
            attempt: None,
        }
    }

    /// Also declines to unmask two different sets of survivors in one noise scope.
    pub fn with_survivor_log(mut self, bind_survivors: BindSurvivors) -> Self {
        self.bind_survivors = Some(bind_survivors);
        self
    }

    pub fn handle_event(&mut self, event: Event, store: StoreLog<'_>) -> Vec<Action> {
        let current = self.attempt.as_ref().map(|attempt| attempt.task.attempt);
        let is_current = |attempt| current == Some(attempt);
        let (attempt, actions) = match event {
            Event::Received(ServerMessage::Task(task)) if !is_current(task.attempt) => {
                (task.attempt, self.start_attempt(task))
            }
            Event::Received(ServerMessage::Exchange(exchange)) if is_current(exchange.attempt) => {
                (exchange.attempt, self.handle_exchange(exchange, store))
            }
            Event::UpdateComputed { attempt, update } if is_current(attempt) => {
                let encoded = self.encode_update(&update);
                (attempt, encoded.and_then(|()| self.upload_if_ready(store)))
            }
            Event::Failed { attempt } if is_current(attempt) => {
                return self.decline_attempt(attempt, false);
            }
            Event::Received(ServerMessage::Cancel { attempt }) if is_current(attempt) => {
                self.attempt = None;
                return vec![Action::CancelJob];
            }
            Event::Received(ServerMessage::Finished(model)) => {
                self.attempt = None;
                return vec![Action::SaveModel(model)];
            }
            _ => return Vec::new(),
        };
        actions.unwrap_or_else(|error| {
            let client = &self.client;
            tracing::warn!(event = "task_declined", %client, "{client} declined a task: {error}");
            let is_policy_violation = matches!(
                error,
                Error::DifferencingRisk { .. } | Error::BelowMinimum { .. }
            );
            self.decline_attempt(attempt, is_policy_violation)
        })
    }

    fn decline_attempt(&mut self, attempt: u64, is_policy_violation: bool) -> Vec<Action> {
        self.attempt = None;
        let decline = ClientMessage::Decline {
            attempt,
            is_policy_violation,
        };
        vec![Action::CancelJob, Action::Send(decline)]
    }

    fn start_attempt(&mut self, task: Arc<Task>) -> Result<Vec<Action>, Error> {
        let (settings, step) = (&self.context.settings, task.step);
        // The client accepted the configuration that was described, and nothing more.
        if !settings.list_steps().any(|planned| planned == step) {
            return Err(Error::Invalid(format!(
                "{step} is not in this run's config"
            )));
        }
        let mut attempt = Attempt {
            task: task.clone(),
            participant: None,
            peer_shares: None,
            upload: None,
            phase: Phase::AdvertiseKeys,
        };
        let mut actions = Vec::new();
        if settings.is_masked(step) {
            let (participant, public_keys) = SecAggClient::advertise_keys(
                task.build_session(&self.context)?,
                self.client.as_str(),
                self.min_cohort_size,
                &self.participation_log,
            )?;
            actions.push(attempt.build_reply(public_keys));
            attempt.participant = Some(participant);
        }
        actions.push(Action::ComputeUpdate(task));
        self.attempt = Some(attempt);
        Ok(actions)
    }

    fn handle_exchange(
        &mut self,
        Exchange { phase, payload, .. }: Exchange,
        store: StoreLog<'_>,
    ) -> Result<Vec<Action>, Error> {
        // A phase that has already started is a duplicate.
        let Some(attempt) = self
            .attempt
            .as_mut()
            .filter(|attempt| phase > attempt.phase)
        else {
            return Ok(Vec::new());
        };
        let Some(participant) = &mut attempt.participant else {
            return Ok(Vec::new());
        };
        attempt.phase = phase;
        let reply = match phase {
            Phase::AdvertiseKeys | Phase::ShareKeys => participant.share_keys(&payload)?,
            Phase::Upload => {
                attempt.peer_shares = Some(payload);
                return self.upload_if_ready(store);
            }
            Phase::Unmasking => {
                let step = attempt.task.step;
                let has_noise = self.context.settings.has_client_noise && step != Step::VALIDATION;
                if has_noise && let Some(bind_survivors) = &self.bind_survivors {
                    let scope = attempt.task.compute_noise_scope(&self.context);
                    let survivors = participant.digest_survivors(&payload)?;
                    if !bind_survivors(scope, &survivors).map_err(Error::Store)? {
                        let reason = "with the same noise and other survivors";
                        return Err(Error::DifferencingRisk { step, reason });
                    }
                }
                participant.reveal_shares(&payload, &mut self.participation_log, store)?
            }
        };
        Ok(vec![attempt.build_reply(reply)])
    }

    fn encode_update(&mut self, update: &ClientUpdate) -> Result<(), Error> {
        if let Some(Attempt { task, upload, .. }) = &mut self.attempt {
            let ClientUpdate {
                values,
                example_count,
                metrics,
            } = update;
            let settings = &self.context.settings;
            let encoding = settings.build_encoding(task.step, values.len(), task.cohort.len())?;
            let seed = (self.context).derive_seed(SeedDomain::Rounding, task.step, &self.client);
            *upload = Some(encoding.encode_upload(values, *example_count, metrics, seed)?);
        }
        Ok(())
    }

    /// The only path by which an update leaves: masked, unless the step is unmasked.
    fn upload_if_ready(&mut self, store: StoreLog<'_>) -> Result<Vec<Action>, Error> {
        let Some(attempt) = &mut self.attempt else {
            return Ok(Vec::new());
        };
        let is_ready = attempt.participant.is_none() || attempt.peer_shares.is_some();
        let Some(mut bytes) = attempt.upload.take_if(|_| is_ready) else {
            return Ok(Vec::new());
        };
        if let Some(participant) = &mut attempt.participant {
            let peer_shares = attempt.peer_shares.take().unwrap_or_default();
            participant.mask_upload(
                &peer_shares,
                &mut bytes,
                &mut self.participation_log,
                store,
            )?;
        }
        let attempt = attempt.task.attempt;
        Ok(vec![Action::Upload { attempt, bytes }])
    }
}
