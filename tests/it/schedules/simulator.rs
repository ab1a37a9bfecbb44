//! Generates a run from a seed, and dispatches its events in time order.

use std::time::Duration;

use fed_federation::server::{Event, Time};
use fed_federation::{
    AppConfig, FederationSettings, RunContext, StatisticsBounds, Timeouts, client,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::invariants::{InvariantChecker, Scenario};
use super::network::{Connection, Network, SimulatedEvent, get_client_id};
use super::simulated_client::SimulatedClient;
use super::simulated_coordinator::SimulatedCoordinator;

const MAX_RUN_TIME: Time = Time::from_secs(3000);

/// Runs the schedule of `seed`, and compares it with the same run without faults.
pub fn run_schedule(seed: u64) -> Vec<Scenario> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut context = generate_context(&mut rng);
    let fault_rate = [0.003, 0.01, 0.03][rng.random_range(0..3)];
    let mut checker = Simulator::run_to_completion(&context, Network::new(fault_rate, rng.clone()));
    // Only the rounds change the weights, and unmasked ones must give the same bits at less cost.
    let settings = &mut context.settings;
    settings.secure_aggregation = false;
    (settings.statistics, settings.validation_metric_count) = (None, None);
    checker.compare_with(&Simulator::run_to_completion(
        &context,
        Network::new(0.0, rng),
    ));
    checker.covered
}

fn generate_context(rng: &mut ChaCha8Rng) -> RunContext {
    let client_count = rng.random_range(4..=8);
    let statistics = StatisticsBounds {
        norm_bound: 16.0,
        sensitivity: 1.0,
    };
    let settings = FederationSettings {
        fraction: rng.random_range(3..=4) as f64 / client_count as f64,
        secure_aggregation: rng.random_bool(0.9),
        statistics: rng.random_bool(0.3).then_some(statistics),
        validation_metric_count: rng.random_bool(0.2).then_some(1),
        has_client_noise: true,
        max_group_size: 6,
        clip_norm: 10.0,
        max_examples: 16,
        timeouts: Timeouts {
            round: Duration::from_secs(15),
            reply: Duration::from_secs(5),
            keepalive: Duration::from_secs(5),
            rejoin: Duration::from_secs(8),
            max_attempts: 3,
        },
        ..FederationSettings::new(client_count, 2)
    };
    RunContext {
        run_id: "run".into(),
        seed: rng.random(),
        app_config: AppConfig::from_settings(&settings),
        settings,
    }
}

struct Simulator {
    network: Network,
    coordinator: SimulatedCoordinator,
    clients: Vec<SimulatedClient>,
    checker: InvariantChecker,
}

impl Simulator {
    fn run_to_completion(context: &RunContext, mut network: Network) -> InvariantChecker {
        network.schedule_event(0.0..1.0, SimulatedEvent::StartCoordinator);
        let clients = (0..context.settings.client_count).map(|client_index| {
            network.schedule_event(0.0..2.0, SimulatedEvent::Connect { client_index });
            SimulatedClient::new(context.clone())
        });
        let mut simulator = Self {
            clients: clients.collect(),
            network,
            coordinator: SimulatedCoordinator::new(context.clone()),
            checker: InvariantChecker::default(),
        };
        while !simulator.coordinator.has_finished {
            simulator.advance_clock();
            assert!(
                simulator.network.now < MAX_RUN_TIME,
                "the run does not terminate"
            );
        }
        let saved_models = simulator
            .clients
            .iter()
            .filter_map(|client| client.saved_model);
        simulator.checker.check_end(
            &context.settings,
            simulator.coordinator.disk.0.model,
            saved_models,
        );
        simulator.checker
    }

    fn advance_clock(&mut self) {
        let next_time = self
            .network
            .queue
            .first_key_value()
            .map(|((time, _), _)| *time);
        let deadline = self
            .coordinator
            .state_machine
            .as_ref()
            .and_then(|server| server.get_deadline());
        if let Some(deadline) =
            deadline.filter(|deadline| next_time.is_none_or(|time| *deadline < time))
        {
            self.network.now = self.network.now.max(deadline);
            return self.notify_coordinator(Event::Tick);
        }
        let ((time, _), event) = self
            .network
            .queue
            .pop_first()
            .expect("the run is deadlocked");
        self.network.now = time;
        self.dispatch_event(event);
    }

    fn notify_coordinator(&mut self, event: Event) {
        self.coordinator
            .handle_event(&mut self.network, &mut self.checker, event);
    }

    fn notify_client(&mut self, connection: Connection, event: client::Event) {
        let client = &mut self.clients[connection.client_index];
        client.handle_event(&mut self.network, &mut self.checker, connection, event);
    }

    fn dispatch_event(&mut self, event: SimulatedEvent) {
        let (network, connections) = (&mut self.network, &mut self.coordinator.connections);
        match event {
            SimulatedEvent::Connect { client_index } => {
                self.clients[client_index].open_connection(network, client_index)
            }
            SimulatedEvent::ToClient(connection, message) => {
                self.notify_client(connection, client::Event::Received(message))
            }
            SimulatedEvent::UpdateComputed {
                connection,
                attempt,
                update,
            } => {
                let event = match network.inject_fault(1.0) {
                    true => client::Event::Failed { attempt },
                    false => client::Event::UpdateComputed { attempt, update },
                };
                self.notify_client(connection, event);
            }
            SimulatedEvent::Hello(connection) if self.coordinator.state_machine.is_some() => {
                let index = connection.client_index;
                connections[index] = Some(connection);
                let (client, fingerprint) = (get_client_id(index), index as u64);
                self.notify_coordinator(Event::Connected {
                    client,
                    fingerprint,
                });
            }
            SimulatedEvent::Hello(connection) | SimulatedEvent::ClosedAtClient(connection) => {
                self.clients[connection.client_index].close_connection(network, connection);
            }
            SimulatedEvent::StartCoordinator => {
                self.coordinator.start_process(network);
                self.notify_coordinator(Event::Tick);
            }
            SimulatedEvent::ToCoordinator(connection, message) => {
                let index = connection.client_index;
                if connections[index] == Some(connection) {
                    self.notify_coordinator(Event::Received(get_client_id(index), message));
                }
            }
            SimulatedEvent::Upload {
                client_index,
                attempt,
                bytes,
            } => {
                let client = get_client_id(client_index);
                self.notify_coordinator(Event::Uploaded {
                    client,
                    attempt,
                    bytes,
                });
            }
            SimulatedEvent::ClosedAtCoordinator(connection) => {
                let index = connection.client_index;
                if connections[index]
                    .take_if(|open| *open == connection)
                    .is_some()
                {
                    self.notify_coordinator(Event::Disconnected(get_client_id(index)));
                }
            }
        }
    }
}
