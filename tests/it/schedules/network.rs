//! The virtual clock, the event queue and the fault injection.

use std::collections::BTreeMap;
use std::ops::Range;

use fed_federation::client::ClientUpdate;
use fed_federation::server::Time;
use fed_federation::{ClientId, ClientMessage, ServerMessage};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// No fault is injected after this time, so the run must then finish.
const FAULT_CUTOFF: Time = Time::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub struct Connection {
    pub client_index: usize,
    pub serial: u64,
}

pub fn get_client_id(client_index: usize) -> ClientId {
    ClientId::new(&format!("client-{client_index}")).unwrap()
}

pub enum SimulatedEvent {
    Connect {
        client_index: usize,
    },
    Hello(Connection),
    ToCoordinator(Connection, ClientMessage),
    ToClient(Connection, ServerMessage),
    UpdateComputed {
        connection: Connection,
        attempt: u64,
        update: ClientUpdate,
    },
    Upload {
        client_index: usize,
        attempt: u64,
        bytes: Vec<u8>,
    },
    /// Each end detects a broken connection at a different time.
    ClosedAtCoordinator(Connection),
    ClosedAtClient(Connection),
    StartCoordinator,
}

pub struct Network {
    pub now: Time,
    pub rng: ChaCha8Rng,
    pub queue: BTreeMap<(Time, u64), SimulatedEvent>,
    /// The base probability of each fault, at each opportunity for it.
    fault_rate: f64,
    serial: u64,
}

impl Network {
    pub fn new(fault_rate: f64, rng: ChaCha8Rng) -> Self {
        Self {
            now: Time::ZERO,
            rng,
            queue: BTreeMap::new(),
            fault_rate,
            serial: 0,
        }
    }

    pub fn inject_fault(&mut self, rate_factor: f64) -> bool {
        self.now < FAULT_CUTOFF
            && self
                .rng
                .random_bool((self.fault_rate * rate_factor).min(1.0))
    }

    pub fn allocate_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule_event(&mut self, delay_seconds: Range<f64>, event: SimulatedEvent) {
        let time = self.now + Time::from_secs_f64(self.rng.random_range(delay_seconds));
        let serial = self.allocate_serial();
        self.queue.insert((time, serial), event);
    }

    /// Weaker than TCP: a message may also be lost, duplicated or reordered on an open connection.
    pub fn send_message(
        &mut self,
        connection: Connection,
        build_event: impl Fn() -> SimulatedEvent,
    ) {
        if self.inject_fault(0.5) {
            self.schedule_event(0.0..5.0, SimulatedEvent::ClosedAtCoordinator(connection));
            self.schedule_event(0.0..5.0, SimulatedEvent::ClosedAtClient(connection));
            return;
        }
        if self.inject_fault(0.3) {
            return;
        }
        let max_delay = if self.inject_fault(1.0) { 20.0 } else { 0.05 };
        self.schedule_event(0.0..max_delay, build_event());
        if self.inject_fault(3.0) {
            self.schedule_event(0.0..3.0, build_event());
        }
    }
}
