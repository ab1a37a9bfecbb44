//! The coordinator: the real state machine, with a simulated disk.

use std::sync::Arc;

use fed_federation::server::{Checkpoint, Event, ServerStateMachine, Setup, Tensors};
use fed_federation::{Digest, RunContext};
use rand::Rng;

use super::app::AxisApp;
use super::invariants::{InvariantChecker, Scenario};
use super::network::{Connection, Network, SimulatedEvent, get_client_id};

pub struct SimulatedCoordinator {
    /// `None` between a crash and the restart.
    pub state_machine: Option<ServerStateMachine>,
    /// By client index.
    pub connections: Vec<Option<Connection>>,
    pub disk: (Checkpoint, Tensors),
    /// The process has exited with success. Disconnected clients may lack the model.
    pub has_finished: bool,
    context: RunContext,
}

impl SimulatedCoordinator {
    pub fn new(context: RunContext) -> Self {
        let weights = vec![0.0; context.settings.client_count];
        Self {
            state_machine: None,
            connections: vec![None; weights.len()],
            disk: (
                Checkpoint::new(Digest::from_bytes(&[]), &weights, None),
                Tensors {
                    weights,
                    ..Tensors::default()
                },
            ),
            has_finished: false,
            context,
        }
    }

    pub fn start_process(&mut self, network: &mut Network) {
        let setup = Setup {
            context: self.context.clone(),
            app: Arc::new(AxisApp),
            min_available_clients: self.connections.len(),
            statistics_len: self.connections.len(),
            first_attempt: network.rng.random(),
        };
        let (checkpoint, tensors) = self.disk.clone();
        self.state_machine = Some(ServerStateMachine::new(
            setup,
            checkpoint,
            tensors,
            network.now,
        ));
    }

    pub fn handle_event(
        &mut self,
        network: &mut Network,
        checker: &mut InvariantChecker,
        event: Event,
    ) {
        if let Err(cause) = self.execute_actions(network, checker, event) {
            checker.covered.push(cause);
            self.state_machine = None;
            for connection in self.connections.iter_mut().filter_map(Option::take) {
                network.schedule_event(0.0..5.0, SimulatedEvent::ClosedAtClient(connection));
            }
            network.schedule_event(0.0..10.0, SimulatedEvent::StartCoordinator);
        }
    }

    /// An error stops the process: before the commit, after it, or between two messages.
    fn execute_actions(
        &mut self,
        network: &mut Network,
        checker: &mut InvariantChecker,
        event: Event,
    ) -> Result<(), Scenario> {
        let Some(server) = &mut self.state_machine else {
            return Ok(());
        };
        let actions = server.handle_event(network.now, event);
        assert!(!server.get_activity().waiting_for.is_empty());
        assert!(
            server.get_deadline().is_some()
                || server.is_waiting_for_clients()
                || actions.exit.is_some(),
            "a wait has no deadline"
        );
        assert!(
            actions.should_commit || actions.outcome.is_none(),
            "a step has ended without a commit"
        );
        if actions.should_commit {
            let (checkpoint, tensors) = (server.get_checkpoint(), server.get_model().tensors);
            let settings = &self.context.settings;
            let sum = (actions.outcome)
                .map(|outcome| checker.check_outcome(settings, &outcome, &self.disk, tensors));
            if network.inject_fault(if sum.is_some() { 8.0 } else { 1.0 }) {
                return Err(Scenario::CrashBeforeCommit);
            }
            checker.check_commit(sum, checkpoint, tensors);
            self.disk = (checkpoint.clone(), tensors.clone());
        }
        for (client, message) in actions.messages {
            if network.inject_fault(0.3) {
                return Err(Scenario::CrashWithinStep);
            }
            let mut open = self.connections.iter().flatten();
            if let Some(&connection) = open.find(|open| get_client_id(open.client_index) == client)
            {
                network.send_message(connection, || {
                    SimulatedEvent::ToClient(connection, message.clone())
                });
            }
        }
        match actions.exit {
            Some(Err(_)) => return Err(Scenario::RetriesExhausted),
            Some(Ok(())) => self.has_finished = true,
            None => {}
        }
        Ok(())
    }
}
