//! One attempt at one sum: the four phases of secure aggregation, or uploads alone if unmasked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fed_privacy::Release;
use fed_secagg::{
    Encoding, Phase, PhaseOutcome, ResidualMasks, Step, SumAccumulator, UnmaskedSum, compute_quorum,
};

use super::events::{Activity, Event, Time, describe_step};
use super::state::{Cohort, RunState};
use crate::messages::{ClientMessage, Exchange, ServerMessage, Task};
use crate::names::ClientId;
use crate::run_context::hash_fingerprints;

pub enum GroupResult {
    /// The group's sum, or each client's update in the order of their names.
    Sums(Vec<UnmaskedSum>),
    /// Another attempt may succeed.
    Failed(String),
    OutOfRange(fed_secagg::Error),
    OverBudget(fed_privacy::Error),
}

pub struct GroupAggregation {
    pub deadline: Time,
    pub task: Arc<Task>,
    population_size: usize,
    pub encoding: Encoding,
    /// Taken when it is unmasked. `None` from the start if `single_updates` gets the uploads.
    sum: Option<SumAccumulator>,
    single_updates: BTreeMap<ClientId, UnmaskedSum>,
    /// `None` if the step is unmasked.
    secagg: Option<fed_secagg::SecAggServer>,
    /// The clients that have not replied in the current phase.
    awaited: BTreeSet<ClientId>,
    /// The clients that have not dropped out.
    active: BTreeSet<ClientId>,
    upload_count: usize,
}

/// The same in every run for a `cohort` with the same data, which then repeats its noise.
fn compute_nonce(run: &RunState, cohort: &[ClientId]) -> u64 {
    if run.get_settings().privacy.is_some() {
        // The sensitivity bound requires that one client's data changes no other client's update.
        return rand::random();
    }
    // Clients decline a noise scope that another run unmasked with other survivors, so change it.
    let retry = match run.step_state.has_policy_violation {
        true => run.step_state.failure_count,
        false => 0,
    };
    let connected = run.registry.get_connected();
    let fingerprints = cohort.iter().filter_map(|client| connected.get(client));
    hash_fingerprints(fingerprints.copied().chain([retry.into()]))
}

impl GroupAggregation {
    /// Sends a task to each client of `cohort`. `keeps_single_updates` requires an unmasked step.
    pub fn start_attempt(
        run: &mut RunState,
        cohort: Cohort,
        keeps_single_updates: bool,
    ) -> Result<Self, fed_secagg::Error> {
        let Cohort {
            step,
            clients,
            population_size,
        } = cohort;
        let task = Arc::new(Task {
            attempt: run.next_attempt,
            step,
            model: run.checkpoint.model,
            nonce: compute_nonce(run, &clients),
            cohort: clients.clone(),
            initial_weights: (run.checkpoint.initial_weights).filter(|_| step == Step::VALIDATION),
            initial_population: run.checkpoint.initial_population,
        });
        run.next_attempt = run.next_attempt.wrapping_add(1);

        let value_count = match step {
            Step::Round(_) => run.tensors.weights.len(),
            Step::STATISTICS => run.setup.statistics_len,
            Step::VALIDATION => 0,
        };
        let settings = run.get_settings();
        let encoding = settings.build_encoding(step, value_count, clients.len())?;
        let session = (settings.is_masked(step)).then(|| task.build_session(&run.setup.context));
        let mut aggregation = Self {
            deadline: run.now,
            task: task.clone(),
            population_size,
            sum: (!keeps_single_updates).then(|| SumAccumulator::new(&encoding)),
            single_updates: BTreeMap::new(),
            encoding,
            secagg: session.transpose()?.map(fed_secagg::SecAggServer::new),
            awaited: BTreeSet::new(),
            active: clients.iter().cloned().collect(),
            upload_count: 0,
        };
        let requests = clients
            .into_iter()
            .map(|client| (client, ServerMessage::Task(task.clone())));
        aggregation.start_phase(run, requests);
        Ok(aggregation)
    }

    fn get_phase(&self) -> Phase {
        (self.secagg.as_ref()).map_or(Phase::Upload, |secagg| secagg.get_phase())
    }

    fn start_phase(
        &mut self,
        run: &mut RunState,
        requests: impl Iterator<Item = (ClientId, ServerMessage)>,
    ) {
        let timeouts = run.get_settings().timeouts;
        let is_upload = self.get_phase() == Phase::Upload;
        self.deadline = run.now
            + if is_upload {
                timeouts.round
            } else {
                timeouts.reply
            };
        for (client, request) in requests {
            if self.active.contains(&client) {
                run.send_message(&client, request);
                self.awaited.insert(client);
            } else {
                self.drop_client(&client);
            }
        }
    }

    pub fn get_expected_upload_len(&self, client: &ClientId, attempt: u64) -> Option<usize> {
        (self.is_awaited(client, attempt, Phase::Upload)).then(|| self.encoding.get_upload_len())
    }

    fn is_awaited(&self, client: &ClientId, attempt: u64, phase: Phase) -> bool {
        attempt == self.task.attempt && phase == self.get_phase() && self.awaited.contains(client)
    }

    /// A message that is duplicated, late or for another attempt is not awaited, and has no effect.
    pub fn handle_event(&mut self, run: &mut RunState, event: &Event) {
        match event {
            // A client that reconnects has lost its keys.
            Event::Connected { client, .. }
            | Event::Disconnected(client)
            | Event::Evicted(client) => self.drop_client(client),
            Event::Received(
                client,
                ClientMessage::Decline {
                    attempt,
                    is_policy_violation,
                },
            ) => {
                if *attempt == self.task.attempt && self.active.contains(client) {
                    run.step_state.has_policy_violation |= is_policy_violation;
                    self.drop_client(client);
                }
            }
            Event::Received(
                client,
                ClientMessage::Exchange(Exchange {
                    attempt,
                    phase,
                    payload,
                }),
            ) => {
                if *phase != Phase::Upload && self.is_awaited(client, *attempt, *phase) {
                    let result = self.forward_to_secagg(client, payload);
                    self.record_reply(client, result);
                }
            }
            Event::Uploaded {
                client,
                attempt,
                bytes,
            } => {
                if self.get_expected_upload_len(client, *attempt) == Some(bytes.len()) {
                    let result = self.add_upload(client, bytes);
                    self.record_reply(client, result);
                }
            }
            Event::Received(_, ClientMessage::ModelSaved) | Event::Tick => {}
        }
    }

    fn forward_to_secagg(&mut self, client: &ClientId, payload: &[u8]) -> fed_secagg::Result<()> {
        let phase = self.get_phase();
        (self.secagg.as_mut()).map_or(Ok(()), |secagg| {
            secagg.receive_message(client.as_str(), phase, payload)
        })
    }

    fn add_upload(&mut self, client: &ClientId, upload: &[u8]) -> fed_secagg::Result<()> {
        match self.secagg {
            Some(_) => self.forward_to_secagg(client, &[])?,
            None => self.encoding.check_upload(upload)?,
        }
        if let Some(sum) = &mut self.sum {
            sum.add_upload(upload)?;
        } else {
            let mut update = SumAccumulator::new(&self.encoding);
            update.add_upload(upload)?;
            self.single_updates
                .insert(client.clone(), update.decode_sum()?);
        }
        self.upload_count += 1;
        Ok(())
    }

    fn record_reply(&mut self, client: &ClientId, result: fed_secagg::Result<()>) {
        self.awaited.remove(client);
        if let Err(error) = result {
            tracing::warn!(event = "update_rejected", %client, "{client} is excluded from the sum: {error}");
            self.drop_client(client);
        }
    }

    /// An upload that has arrived stays in the sum.
    fn drop_client(&mut self, client: &ClientId) {
        self.awaited.remove(client);
        self.active.remove(client);
        if let Some(secagg) = &mut self.secagg {
            secagg.record_dropout(client.as_str());
        }
    }

    fn can_reach_quorum(&self) -> bool {
        let cohort_size = self.task.cohort.len();
        let max_survivors = match self.get_phase() {
            Phase::AdvertiseKeys | Phase::ShareKeys => self.active.len(),
            Phase::Upload => self.upload_count + self.awaited.len(),
            Phase::Unmasking => self.upload_count,
        };
        max_survivors >= compute_quorum(cohort_size).min(cohort_size)
    }

    fn cancel_awaited(&mut self, run: &mut RunState) {
        let attempt = self.task.attempt;
        for client in std::mem::take(&mut self.awaited) {
            run.send_message(&client, ServerMessage::Cancel { attempt });
            self.drop_client(&client);
        }
    }

    /// Must not be called again after it has returned a result.
    pub fn advance_phase(&mut self, run: &mut RunState) -> Option<GroupResult> {
        let (step, cohort) = (self.task.step, self.task.cohort.len());
        if run.now >= self.deadline && !self.awaited.is_empty() {
            let (awaited, waiting_for) = (self.awaited.len(), self.get_activity().waiting_for);
            tracing::warn!(
                event = "timeout",
                awaited,
                cohort,
                "timed out waiting for {waiting_for}"
            );
            self.cancel_awaited(run);
        }
        loop {
            if !self.can_reach_quorum() {
                let dropout_count = cohort - self.active.len();
                let reason = format!("{dropout_count} of its {cohort} clients dropped out");
                return Some(self.fail_attempt(run, reason));
            }
            if !self.awaited.is_empty() {
                return None;
            }
            if matches!((step, self.get_phase()), (Step::Round(_), Phase::Upload)) {
                let population = self.population_size;
                match run.compute_privacy_charge(Release::Round { cohort, population }) {
                    Ok(charge) => run.apply_privacy_charge(charge),
                    Err(error) => return Some(GroupResult::OverBudget(error)),
                }
            }
            match self.secagg.as_mut().map(|secagg| secagg.advance_phase()) {
                None => return Some(self.unmask_sum(None)),
                Some(Ok(PhaseOutcome::Unmask(masks))) => return Some(self.unmask_sum(Some(masks))),
                Some(Ok(PhaseOutcome::Requests(payloads))) => self.send_payloads(run, payloads),
                Some(Err(error)) => return Some(self.fail_attempt(run, error.to_string())),
            }
        }
    }

    /// Clients train while keys are exchanged, so every active client has a job to cancel.
    fn fail_attempt(&mut self, run: &mut RunState, reason: String) -> GroupResult {
        self.awaited.clone_from(&self.active);
        self.cancel_awaited(run);
        GroupResult::Failed(reason)
    }

    fn send_payloads(&mut self, run: &mut RunState, payloads: Vec<(String, Vec<u8>)>) {
        let (attempt, phase) = (self.task.attempt, self.get_phase());
        let requests = payloads.into_iter().filter_map(|(name, payload)| {
            let exchange = Exchange {
                attempt,
                phase,
                payload,
            };
            Some((
                ClientId::new(&name).ok()?,
                ServerMessage::Exchange(exchange),
            ))
        });
        self.start_phase(run, requests);
    }

    fn unmask_sum(&mut self, masks: Option<ResidualMasks>) -> GroupResult {
        let Some(mut sum) = self.sum.take() else {
            return GroupResult::Sums(
                std::mem::take(&mut self.single_updates)
                    .into_values()
                    .collect(),
            );
        };
        if let Some(masks) = masks {
            masks.remove_from(&mut sum);
        }
        sum.decode_sum()
            .map_or_else(GroupResult::OutOfRange, |sum| GroupResult::Sums(vec![sum]))
    }

    pub fn get_activity(&self) -> Activity {
        let (phase, action) = match (self.get_phase(), self.task.step) {
            (Phase::AdvertiseKeys, _) => ("keys", "send their public keys"),
            (Phase::ShareKeys, _) => ("shares", "send their secret shares"),
            (Phase::Upload, Step::Round(_)) => ("training", "train and upload"),
            (Phase::Upload, Step::STATISTICS) => ("closing", "upload their masked statistics"),
            (Phase::Upload, Step::VALIDATION) => ("closing", "evaluate their held-out samples"),
            (Phase::Unmasking, _) => ("reveal", "unmask the sum"),
        };
        let (awaited, cohort_size) = (self.awaited.len(), self.task.cohort.len());
        let step = describe_step(self.task.step);
        let waiting_for =
            format!("{awaited} of {cohort_size} connected clients to {action} for {step}");
        Activity {
            phase,
            waiting_for,
            cohort_size,
        }
    }
}
