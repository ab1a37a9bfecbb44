//! The participants of a fleet's run, which poll and open a control stream only for a task.
//!
//! The state machine counts a participant as connected for as long as it checks in. Its task waits
//! here until it opens a stream, and that stream is closed when the task ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fed_federation::server::Event;
use fed_federation::{
    ClientId, ClientMessage, Eligibility, FederationSettings, ServerMessage, Task,
};
use fed_secagg::Phase;

use crate::input::Assignment;

/// The most participants that may decline the rounds, so that a whole cohort still fits.
pub fn count_max_non_training(settings: &FederationSettings) -> usize {
    let cohort_size = if settings.rounds > 0 {
        settings.get_cohort_size()
    } else {
        0
    };
    settings.client_count.saturating_sub(cohort_size)
}

enum State {
    Idle,
    Queued(Arc<Task>),
    /// It has an open stream, and does not check in.
    Working,
}

struct Participant {
    fingerprint: u64,
    declines_rounds: bool,
    last_contact: Instant,
    state: State,
}

pub struct PollingClients {
    participants: HashMap<ClientId, Participant>,
    capacity: usize,
    max_non_training: usize,
    /// The time without a check-in after which a participant is disconnected.
    timeout: Duration,
    /// Clients whose task has ended, and whose stream is still open.
    released: Vec<ClientId>,
}

impl PollingClients {
    pub fn new(settings: &FederationSettings) -> Self {
        Self {
            participants: HashMap::new(),
            capacity: settings.client_count,
            max_non_training: count_max_non_training(settings),
            timeout: settings.timeouts.keepalive,
            released: Vec::new(),
        }
    }

    pub fn count_participants(&self) -> usize {
        self.participants.len()
    }

    pub fn is_participant(&self, client: &ClientId) -> bool {
        self.participants.contains_key(client)
    }

    /// Returns an event if the client is new, or has restarted.
    pub fn record_check_in(
        &mut self,
        client: ClientId,
        fingerprint: u64,
        eligibility: Eligibility,
    ) -> (Assignment, Option<Event>) {
        match self.participants.get_mut(&client) {
            Some(participant) if matches!(participant.state, State::Working) => {
                self.released.push(client.clone());
            }
            Some(participant) if participant.fingerprint == fingerprint => {
                participant.last_contact = Instant::now();
                return match participant.state {
                    State::Queued(_) => (Assignment::Task, None),
                    _ => (Assignment::Wait, None),
                };
            }
            Some(_) => {}
            None => {
                if !self.has_room(eligibility) {
                    return (Assignment::Rejected, None);
                }
            }
        }
        let participant = Participant {
            fingerprint,
            declines_rounds: eligibility.declines_rounds,
            last_contact: Instant::now(),
            state: State::Idle,
        };
        self.participants.insert(client.clone(), participant);
        (
            Assignment::Wait,
            Some(Event::Connected {
                client,
                fingerprint,
            }),
        )
    }

    fn has_room(&self, eligibility: Eligibility) -> bool {
        let non_training = self
            .participants
            .values()
            .filter(|other| other.declines_rounds);
        self.participants.len() < self.capacity
            && (!eligibility.declines_rounds || non_training.count() < self.max_non_training)
    }

    /// The task for a stream that `client` has opened.
    pub fn start_task(&mut self, client: &ClientId) -> Option<Arc<Task>> {
        let participant = self.participants.get_mut(client)?;
        let State::Queued(task) = &participant.state else {
            return None;
        };
        let task = task.clone();
        participant.state = State::Working;
        Some(task)
    }

    /// Returns `message` if it must be sent on the client's stream now.
    pub fn route_message(
        &mut self,
        client: &ClientId,
        message: ServerMessage,
    ) -> Option<ServerMessage> {
        let participant = self.participants.get_mut(client)?;
        match (&participant.state, message) {
            (_, ServerMessage::Welcome | ServerMessage::Finished(_)) => {}
            // Closing the stream cancels its task.
            (_, ServerMessage::Cancel { .. }) => self.end_task(client),
            (State::Working, message) => return Some(message),
            (_, ServerMessage::Task(task)) => participant.state = State::Queued(task),
            (_, ServerMessage::Exchange(_)) => {}
        }
        None
    }

    /// Ends the task of `client` if `message` is the last that a task has.
    pub fn observe_reply(&mut self, client: &ClientId, message: &ClientMessage) {
        match message {
            ClientMessage::Exchange(exchange) if exchange.phase != Phase::Unmasking => {}
            _ => self.end_task(client),
        }
    }

    fn end_task(&mut self, client: &ClientId) {
        if let Some(participant) = self.participants.get_mut(client)
            && let State::Working = std::mem::replace(&mut participant.state, State::Idle)
        {
            participant.last_contact = Instant::now();
            self.released.push(client.clone());
        }
    }

    pub fn end_all_tasks(&mut self) {
        for client in Vec::from_iter(self.participants.keys().cloned()) {
            self.end_task(&client);
        }
    }

    /// The clients whose stream must be closed, without an event.
    pub fn take_released(&mut self) -> Vec<ClientId> {
        std::mem::take(&mut self.released)
    }

    pub fn remove_participant(&mut self, client: &ClientId) {
        self.end_task(client);
        self.participants.remove(client);
    }

    /// The participants that have stopped checking in.
    pub fn list_expired(&self) -> Vec<ClientId> {
        let expired = self.participants.iter().filter(|(_, participant)| {
            !matches!(participant.state, State::Working)
                && participant.last_contact.elapsed() > self.timeout
        });
        expired.map(|(client, _)| client.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use fed_federation::{Digest, Exchange, ModelRef};
    use fed_secagg::Step;

    use super::*;

    #[test]
    fn a_task_waits_for_a_stream_which_is_released_after_the_last_reply() {
        let mut polling = PollingClients::new(&FederationSettings::new(1, 1));
        let [client, other] = ["a", "b"].map(|name| ClientId::new(name).unwrap());
        let check_in = |polling: &mut PollingClients, client: &ClientId| {
            let (assignment, event) =
                polling.record_check_in(client.clone(), 7, Eligibility::default());
            (assignment, event.is_some())
        };
        let digest = Digest::from_bytes(b"");
        let task = ServerMessage::Task(Arc::new(Task {
            attempt: 1,
            step: Step::Round(1),
            model: ModelRef {
                frozen: digest,
                weights: digest,
                population: None,
            },
            cohort: vec![client.clone()],
            nonce: 0,
            initial_weights: None,
            initial_population: None,
        }));
        assert_eq!(check_in(&mut polling, &client), (Assignment::Wait, true));
        assert_eq!(
            check_in(&mut polling, &other),
            (Assignment::Rejected, false)
        );
        assert!(polling.start_task(&client).is_none());

        assert_eq!(polling.route_message(&client, task.clone()), None);
        assert_eq!(check_in(&mut polling, &client), (Assignment::Task, false));
        polling.start_task(&client).unwrap();
        for (phase, expected_count) in [(Phase::ShareKeys, 0), (Phase::Unmasking, 1)] {
            let exchange = Exchange {
                attempt: 1,
                phase,
                payload: Vec::new(),
            };
            polling.observe_reply(&client, &ClientMessage::Exchange(exchange));
            assert_eq!(polling.take_released().len(), expected_count);
        }
        assert_eq!(check_in(&mut polling, &client), (Assignment::Wait, false));

        // A check-in during a task comes from a restarted client, which has lost its keys.
        polling.route_message(&client, task);
        polling.start_task(&client).unwrap();
        assert_eq!(check_in(&mut polling, &client), (Assignment::Wait, true));
        assert_eq!(polling.take_released(), [client]);
    }
}
