//! The clients that are connected, and those that are expected to reconnect.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fed_secagg::Step;

use super::events::Time;
use crate::eligibility::Eligibility;
use crate::names::ClientId;

/// A member is a client that is connected or reconnecting.
pub struct ClientRegistry {
    /// With the fingerprint of each client's data.
    connected: BTreeMap<ClientId, u64>,
    /// With the time at which each membership expires.
    reconnecting: BTreeMap<ClientId, Time>,
    /// The same entries, ordered by expiry.
    expiries: BTreeSet<(Time, ClientId)>,
    /// Clients whose membership has expired. They may still return for the model.
    departed: BTreeSet<ClientId>,
    /// Only the clients of a fleet declare one.
    eligibility: BTreeMap<ClientId, Eligibility>,
    rejoin_timeout: Duration,
    last_connection: Time,
}

impl ClientRegistry {
    pub fn new(rejoin_timeout: Duration, departed: BTreeSet<ClientId>, now: Time) -> Self {
        Self {
            connected: BTreeMap::new(),
            reconnecting: BTreeMap::new(),
            expiries: BTreeSet::new(),
            departed,
            eligibility: BTreeMap::new(),
            rejoin_timeout,
            last_connection: now,
        }
    }

    pub fn mark_connected(&mut self, client: ClientId, fingerprint: u64, now: Time) {
        self.remove_client(&client);
        self.connected.insert(client, fingerprint);
        self.last_connection = now;
    }

    pub fn mark_disconnected(&mut self, client: &ClientId, now: Time) {
        if self.connected.remove(client).is_some() {
            self.expect_reconnection(client, now);
        }
    }

    /// Makes `client` a member for the rejoin timeout, unless it is one.
    pub fn expect_reconnection(&mut self, client: &ClientId, now: Time) {
        if !self.is_member(client) {
            self.mark_reconnecting(client, now + self.rejoin_timeout);
        }
    }

    fn mark_reconnecting(&mut self, client: &ClientId, expiry: Time) {
        self.remove_client(client);
        self.reconnecting.insert(client.clone(), expiry);
        self.expiries.insert((expiry, client.clone()));
    }

    /// Expects every reconnecting and every departed client to connect before `expiry`.
    pub fn await_disconnected(&mut self, expiry: Time) {
        let disconnected = self.reconnecting.keys().chain(&self.departed).cloned();
        for client in disconnected.collect::<Vec<_>>() {
            self.mark_reconnecting(&client, expiry);
        }
    }

    /// Stops waiting for `client`, unless it is connected.
    pub fn mark_departed(&mut self, client: &ClientId) {
        if !self.connected.contains_key(client) {
            self.remove_client(client);
            self.departed.insert(client.clone());
        }
    }

    pub fn get_departed(&self) -> &BTreeSet<ClientId> {
        &self.departed
    }

    pub fn clear_departed(&mut self) {
        self.departed.clear();
    }

    pub fn remove_client(&mut self, client: &ClientId) {
        self.connected.remove(client);
        self.departed.remove(client);
        if let Some(expiry) = self.reconnecting.remove(client) {
            self.expiries.remove(&(expiry, client.clone()));
        }
    }

    pub fn expire_members(&mut self, now: Time) {
        while let Some((_, client)) = self.expiries.first().filter(|(expiry, _)| *expiry <= now) {
            self.mark_departed(&client.clone());
        }
    }

    pub fn get_next_expiry(&self) -> Option<Time> {
        self.expiries.first().map(|(expiry, _)| *expiry)
    }

    /// The time after which no further connection is expected.
    pub fn get_rejoin_deadline(&self) -> Time {
        self.last_connection + self.rejoin_timeout
    }

    pub fn get_connected(&self) -> &BTreeMap<ClientId, u64> {
        &self.connected
    }

    pub fn is_member(&self, client: &ClientId) -> bool {
        self.connected.contains_key(client) || self.reconnecting.contains_key(client)
    }

    pub fn count_members(&self) -> usize {
        self.connected.len() + self.reconnecting.len()
    }

    pub fn set_eligibility(&mut self, client: ClientId, eligibility: Eligibility) {
        self.eligibility.insert(client, eligibility);
    }

    /// Whether `client` is a member that may contribute to `step`.
    pub fn is_eligible(&self, client: &ClientId, step: Step) -> bool {
        let eligibility = self.eligibility.get(client).copied().unwrap_or_default();
        self.is_member(client) && eligibility.allows_step(step)
    }

    /// Sorted by name.
    pub fn list_eligible_members(&self, step: Step) -> Vec<ClientId> {
        let mut members = self.list_members();
        members.retain(|client| self.is_eligible(client, step));
        members
    }

    /// Sorted by name.
    pub fn list_members(&self) -> Vec<ClientId> {
        let mut members = Vec::from_iter(
            self.connected
                .keys()
                .chain(self.reconnecting.keys())
                .cloned(),
        );
        members.sort();
        members
    }
}
