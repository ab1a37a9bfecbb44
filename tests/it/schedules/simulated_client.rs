//! A client: the real state machine, with a simulated disk and processor.

use fed_federation::client::{Action, ClientStateMachine, Event};
use fed_federation::{ClientMessage, ModelRef, RunContext};
use fed_secagg::{MIN_COHORT_SIZE, ParticipationLog};

use super::app::compute_update;
use super::invariants::{InvariantChecker, Scenario};
use super::network::{Connection, Network, SimulatedEvent, get_client_id};

pub struct SimulatedClient {
    pub saved_model: Option<ModelRef>,
    context: RunContext,
    session: Option<(Connection, ClientStateMachine)>,
    stored_log: Option<Vec<u8>>,
}

impl SimulatedClient {
    pub fn new(context: RunContext) -> Self {
        Self {
            saved_model: None,
            context,
            session: None,
            stored_log: None,
        }
    }

    pub fn open_connection(&mut self, network: &mut Network, client_index: usize) {
        let connection = Connection {
            client_index,
            serial: network.allocate_serial(),
        };
        let log = self
            .stored_log
            .as_deref()
            .map(|bytes| ParticipationLog::from_bytes(bytes).unwrap());
        let (context, id) = (self.context.clone(), get_client_id(client_index));
        let state_machine =
            ClientStateMachine::new(context, id, MIN_COHORT_SIZE, log.unwrap_or_default());
        self.session = Some((connection, state_machine));
        network.schedule_event(0.0..0.05, SimulatedEvent::Hello(connection));
    }

    /// A crash and a lost connection are equivalent: only the stored log remains.
    pub fn close_connection(&mut self, network: &mut Network, connection: Connection) {
        if self
            .session
            .take_if(|(open, _)| *open == connection)
            .is_some()
        {
            let max_delay = if network.inject_fault(10.0) {
                60.0
            } else {
                3.0
            };
            let client_index = connection.client_index;
            network.schedule_event(0.1..max_delay, SimulatedEvent::Connect { client_index });
            network.schedule_event(0.0..5.0, SimulatedEvent::ClosedAtCoordinator(connection));
        }
    }

    pub fn handle_event(
        &mut self,
        network: &mut Network,
        checker: &mut InvariantChecker,
        connection: Connection,
        event: Event,
    ) {
        let is_disk_full = network.inject_fault(0.3);
        let Some((_, state_machine)) = self
            .session
            .as_mut()
            .filter(|(open, _)| *open == connection)
        else {
            return;
        };
        let mut store_log = |bytes: &[u8]| {
            if is_disk_full {
                return Err(std::io::ErrorKind::StorageFull.into());
            }
            self.stored_log = Some(bytes.into());
            Ok(())
        };
        for action in state_machine.handle_event(event, &mut store_log) {
            if network.inject_fault(0.5) {
                checker.covered.push(Scenario::ClientCrash);
                return self.close_connection(network, connection);
            }
            if let Action::Send(ClientMessage::Decline {
                is_policy_violation: true,
                ..
            }) = action
            {
                checker.covered.push(Scenario::PolicyViolation);
            }
            self.execute_action(network, connection, action);
        }
    }

    /// A cancelled job still completes, because the state machine must ignore its result anyway.
    fn execute_action(&mut self, network: &mut Network, connection: Connection, action: Action) {
        let client_index = connection.client_index;
        match action {
            Action::Send(message) => {
                network.send_message(connection, || {
                    SimulatedEvent::ToCoordinator(connection, message.clone())
                });
            }
            Action::ComputeUpdate(task) => {
                let (attempt, settings) = (task.attempt, &self.context.settings);
                let update = compute_update(settings, task.step, client_index);
                let max_delay = if network.inject_fault(2.0) { 30.0 } else { 1.0 };
                network.schedule_event(
                    0.0..max_delay,
                    SimulatedEvent::UpdateComputed {
                        connection,
                        attempt,
                        update,
                    },
                );
            }
            Action::Upload { attempt, mut bytes } => {
                if network.inject_fault(1.0) {
                    bytes.truncate(bytes.len() / 2);
                }
                network.send_message(connection, || SimulatedEvent::Upload {
                    client_index,
                    attempt,
                    bytes: bytes.clone(),
                });
            }
            Action::CancelJob => {}
            Action::SaveModel(model) => {
                (self.saved_model, self.session) = (Some(model), None);
                self.execute_action(network, connection, Action::Send(ClientMessage::ModelSaved));
                network.schedule_event(0.1..5.0, SimulatedEvent::ClosedAtCoordinator(connection));
            }
        }
    }
}
