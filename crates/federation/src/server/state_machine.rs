//! Dispatches events to the current phase, and moves between phases.

use fed_secagg::Step;

use super::aggregation::Aggregation;
use super::app::GlobalModel;
use super::checkpoint::{Checkpoint, Tensors};
use super::events::{Actions, Activity, Event, Time};
use super::registry::ClientRegistry;
use super::state::{Cohort, RunState, Setup, StepState, Transition};
use super::{client_sampling, model_distribution, retry, wait_for_clients};
use crate::eligibility::Eligibility;
use crate::messages::{ClientMessage, ServerMessage};
use crate::names::ClientId;

enum Phase {
    WaitForClients,
    NextAttempt,
    ClientSampling(Cohort),
    Aggregation(Box<Aggregation>),
    ModelDistribution { deadline: Time },
    Exited,
}

pub struct ServerStateMachine {
    run: RunState,
    phase: Phase,
}

impl ServerStateMachine {
    pub fn new(setup: Setup, checkpoint: Checkpoint, tensors: Tensors, now: Time) -> Self {
        let settings = &setup.context.settings;
        let run = RunState {
            steps: settings.list_steps().collect(),
            next_attempt: setup.first_attempt,
            registry: ClientRegistry::new(
                settings.timeouts.rejoin,
                checkpoint.departed.clone(),
                now,
            ),
            step_state: StepState::default(),
            failed_attempts: 0,
            actions: Actions::default(),
            setup,
            checkpoint,
            tensors,
            now,
        };
        Self {
            run,
            phase: Phase::WaitForClients,
        }
    }

    pub fn handle_event(&mut self, now: Time, event: Event) -> Actions {
        self.run.now = now;
        self.run.registry.expire_members(now);
        self.apply_event(event);
        // Stopping at an outcome lets its commit finish before the next step's timeouts start.
        while self.run.actions.outcome.is_none() {
            let run = &mut self.run;
            let transition = match &mut self.phase {
                Phase::WaitForClients => wait_for_clients::advance_phase(run),
                Phase::NextAttempt => Some(client_sampling::start_attempt(run)),
                Phase::ClientSampling(cohort) => client_sampling::advance_phase(run, cohort),
                Phase::Aggregation(aggregation) => aggregation.advance_phase(run),
                Phase::ModelDistribution { deadline } => {
                    model_distribution::advance_phase(run, *deadline)
                }
                Phase::Exited => None,
            };
            let Some(transition) = transition else { break };
            self.phase = enter_phase(run, transition);
        }
        std::mem::take(&mut self.run.actions)
    }

    fn apply_event(&mut self, event: Event) {
        let run = &mut self.run;
        if let Phase::Aggregation(aggregation) = &mut self.phase {
            aggregation.handle_event(run, &event);
        }
        let is_distributing = matches!(self.phase, Phase::ModelDistribution { .. });
        match event {
            Event::Connected {
                client,
                fingerprint,
            } => {
                run.send_message(&client, ServerMessage::Welcome);
                if is_distributing {
                    model_distribution::offer_model(run, &client);
                }
                run.registry.mark_connected(client, fingerprint, run.now);
            }
            Event::Disconnected(client) => run.registry.mark_disconnected(&client, run.now),
            Event::Evicted(client) => run.registry.remove_client(&client),
            Event::Received(client, ClientMessage::ModelSaved) if is_distributing => {
                run.registry.remove_client(&client);
            }
            Event::Received(..) | Event::Uploaded { .. } | Event::Tick => {}
        }
    }

    /// Keeps `client` out of later cohorts of the steps that it would decline.
    pub fn set_eligibility(&mut self, client: ClientId, eligibility: Eligibility) {
        self.run.registry.set_eligibility(client, eligibility);
    }

    /// When to send [`Event::Tick`] if no other event occurs.
    pub fn get_deadline(&self) -> Option<Time> {
        let phase_deadline = match &self.phase {
            Phase::WaitForClients => wait_for_clients::get_deadline(&self.run),
            Phase::NextAttempt => Some(self.run.now),
            Phase::Aggregation(aggregation) => Some(aggregation.deadline),
            Phase::ModelDistribution { deadline } => Some(*deadline),
            Phase::ClientSampling(_) | Phase::Exited => None,
        };
        phase_deadline
            .into_iter()
            .chain(self.run.registry.get_next_expiry())
            .min()
    }

    /// `None` if no upload is awaited from `client` for `attempt`.
    pub fn get_expected_upload_len(&self, client: &ClientId, attempt: u64) -> Option<usize> {
        match &self.phase {
            Phase::Aggregation(aggregation) => aggregation.get_expected_upload_len(client, attempt),
            _ => None,
        }
    }

    pub fn get_activity(&self) -> Activity {
        let run = &self.run;
        let (phase, waiting_for) = match &self.phase {
            Phase::WaitForClients => ("waiting", wait_for_clients::describe_wait(run)),
            Phase::NextAttempt => ("waiting", "the next step to begin".into()),
            Phase::ClientSampling(cohort) => {
                ("waiting", client_sampling::describe_wait(run, cohort))
            }
            Phase::Aggregation(aggregation) => return aggregation.get_activity(),
            Phase::ModelDistribution { .. } => ("finished", model_distribution::describe_wait(run)),
            Phase::Exited => ("finished", "nothing".into()),
        };
        Activity {
            phase,
            waiting_for,
            cohort_size: 0,
        }
    }

    pub fn is_waiting_for_clients(&self) -> bool {
        matches!(self.phase, Phase::WaitForClients)
    }

    /// The step in progress. `None` once the model is finished.
    pub fn get_step(&self) -> Option<Step> {
        self.run.get_step()
    }

    pub fn count_failed_attempts(&self) -> u64 {
        self.run.failed_attempts
    }

    pub fn get_checkpoint(&self) -> &Checkpoint {
        &self.run.checkpoint
    }

    pub fn get_model(&self) -> GlobalModel<'_> {
        GlobalModel {
            digests: self.run.checkpoint.model,
            tensors: &self.run.tensors,
        }
    }
}

fn enter_phase(run: &mut RunState, transition: Transition) -> Phase {
    match transition {
        Transition::WaitForClients => Phase::WaitForClients,
        Transition::NextAttempt => Phase::NextAttempt,
        Transition::ClientSampling(cohort) => Phase::ClientSampling(cohort),
        Transition::Aggregation(cohort) => {
            let step = cohort.step;
            match Aggregation::start_attempt(run, cohort) {
                Ok(aggregation) => Phase::Aggregation(Box::new(aggregation)),
                Err(error) => {
                    let transition = retry::handle_failed_attempt(run, step, error.to_string());
                    enter_phase(run, transition)
                }
            }
        }
        Transition::ModelDistribution => Phase::ModelDistribution {
            deadline: model_distribution::start_phase(run),
        },
        Transition::Exit => Phase::Exited,
    }
}
