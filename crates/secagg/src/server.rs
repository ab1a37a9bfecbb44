//! The coordinator's state machine for one attempt at secure aggregation.

use std::collections::{BTreeMap, BTreeSet};

use crate::graph::check_client_count;
use crate::mask::{self, Mask, Seed};
use crate::secret::{self, CIPHERTEXT_LEN, KeyPair, Share};
use crate::wire::{self, Keys, RecordsByClient};
use crate::{Error, Phase, Result, SecAggSession, SumAccumulator, compute_quorum};

/// Collects one message from each client in each phase. The caller owns the timeouts and the
/// [`SumAccumulator`].
pub struct SecAggServer {
    session: SecAggSession,
    phase: Phase,
    pending: BTreeSet<usize>,
    /// The clients that responded in this phase.
    responded: BTreeSet<usize>,
    dropped: BTreeSet<usize>,
    keys: BTreeMap<usize, Keys>,
    /// Encrypted shares by sender, then by recipient. A sender's entry remains after delivery.
    ciphertexts: BTreeMap<usize, RecordsByClient<CIPHERTEXT_LEN>>,
    survivors: Vec<bool>,
    /// By owner: the revealed shares, each with its share index.
    revealed: BTreeMap<usize, Vec<(usize, Share)>>,
}

/// The result of ending a phase.
pub enum PhaseOutcome {
    /// The next request for each remaining client.
    Requests(Vec<(String, Vec<u8>)>),
    Unmask(ResidualMasks),
}

/// The masks that do not cancel in the sum of the survivors' uploads.
pub struct ResidualMasks {
    counted: Vec<String>,
    inverses: Vec<Mask>,
}

impl ResidualMasks {
    /// The clients whose uploads are in the sum, sorted.
    pub fn get_survivors(&self) -> &[String] {
        &self.counted
    }

    pub fn remove_from(&self, sum: &mut SumAccumulator) {
        mask::apply_masks(&self.inverses, &mut sum.integer);
    }
}

impl SecAggServer {
    pub fn new(session: SecAggSession) -> Self {
        Self {
            phase: Phase::AdvertiseKeys,
            pending: (0..session.clients.len()).collect(),
            responded: BTreeSet::new(),
            dropped: BTreeSet::new(),
            keys: BTreeMap::new(),
            ciphertexts: BTreeMap::new(),
            survivors: Vec::new(),
            revealed: BTreeMap::new(),
            session,
        }
    }

    pub fn get_phase(&self) -> Phase {
        self.phase
    }

    pub fn iter_pending_clients(&self) -> impl ExactSizeIterator<Item = &str> {
        self.pending
            .iter()
            .map(|&client_index| &*self.session.clients[client_index])
    }

    /// Records a client's message. That of [`Phase::Upload`] is empty: add the upload itself to the
    /// sum if, and only if, this succeeds. An error changes nothing.
    pub fn receive_message(&mut self, client: &str, phase: Phase, message: &[u8]) -> Result<()> {
        let client_index = self.find_pending_client(client, phase);
        let client_index = client_index.ok_or(Error::Unexpected(phase))?;
        let holders = self.session.graph.iter_holders(client_index);
        match phase {
            Phase::AdvertiseKeys => {
                let keys = message.try_into().map_err(|_| Error::Malformed("keys"))?;
                self.keys.insert(client_index, keys);
            }
            Phase::ShareKeys => {
                let peer_keys =
                    holders.filter(|&peer| peer != client_index && self.keys.contains_key(&peer));
                let ciphertexts = decode_expected_records(message, "shares", peer_keys.collect())?;
                self.ciphertexts.insert(client_index, ciphertexts);
            }
            Phase::Upload => {}
            Phase::Unmasking => {
                let owners = holders.filter(|owner| self.ciphertexts.contains_key(owner));
                for (owner, share) in
                    decode_expected_records(message, "revealed shares", owners.collect())?
                {
                    let share_index = self
                        .session
                        .graph
                        .get_share_index(owner, client_index)
                        .expect("the share graph is symmetric");
                    self.revealed
                        .entry(owner)
                        .or_default()
                        .push((share_index, share));
                }
            }
        }
        self.pending.remove(&client_index);
        self.responded.insert(client_index);
        Ok(())
    }

    /// Stops waiting for a client, now and in later phases. An upload that arrived still counts.
    pub fn record_dropout(&mut self, client: &str) {
        if let Some(client_index) = self.session.find_client_index(client) {
            self.pending.remove(&client_index);
            self.dropped.insert(client_index);
        }
    }

    /// Ends the phase, and drops the clients that have not responded. An error ends the attempt.
    pub fn advance_phase(&mut self) -> Result<PhaseOutcome> {
        self.pending.clear();
        let responded = std::mem::take(&mut self.responded);
        let phase = match self.phase {
            Phase::AdvertiseKeys => Phase::ShareKeys,
            Phase::ShareKeys => Phase::Upload,
            Phase::Upload => Phase::Unmasking,
            Phase::Unmasking => return self.reconstruct_masks().map(PhaseOutcome::Unmask),
        };
        let size = self.session.clients.len();
        check_client_count(self.phase, responded.len(), compute_quorum(size))?;
        let continuing: BTreeSet<_> = responded.difference(&self.dropped).copied().collect();
        // Failing here keeps clients from logging a sum that cannot be unmasked.
        check_client_count(
            self.phase,
            continuing.len(),
            self.session.graph.get_threshold(),
        )?;
        if phase == Phase::Unmasking {
            self.survivors = (0..size)
                .map(|client_index| responded.contains(&client_index))
                .collect();
            self.session.graph.check_survivors(&self.survivors)?;
        }

        let message = |&client_index: &usize| {
            (
                self.session.clients[client_index].clone(),
                self.build_request(client_index, phase),
            )
        };
        let messages = continuing.iter().map(message).collect();
        self.ciphertexts
            .values_mut()
            .for_each(RecordsByClient::clear);
        (self.phase, self.pending) = (phase, continuing);
        Ok(PhaseOutcome::Requests(messages))
    }

    fn find_pending_client(&self, client: &str, phase: Phase) -> Option<usize> {
        let client_index = self.session.find_client_index(client)?;
        (phase == self.phase && self.pending.contains(&client_index)).then_some(client_index)
    }

    /// A client's input to `phase`: its peers' public keys, their encrypted shares, or the
    /// survivors.
    fn build_request(&self, client_index: usize, phase: Phase) -> Vec<u8> {
        let peers = self
            .session
            .graph
            .iter_holders(client_index)
            .filter(|&peer| peer != client_index);
        let get_keys = |peer| Some((peer, *self.keys.get(&peer)?));
        let get_ciphertext = |peer| Some((peer, *self.ciphertexts.get(&peer)?.get(&client_index)?));
        match phase {
            Phase::AdvertiseKeys | Phase::ShareKeys => {
                wire::encode_records(peers.filter_map(get_keys).collect())
            }
            Phase::Upload => wire::encode_records(peers.filter_map(get_ciphertext).collect()),
            Phase::Unmasking => wire::encode_survivors(&self.survivors),
        }
    }

    fn reconstruct_masks(&self) -> Result<ResidualMasks> {
        let graph = self.session.graph;
        let masking_key = |client_index| wire::split_public_keys(&self.keys[&client_index])[1];
        let mut inverses = Vec::new();
        for &owner in self.ciphertexts.keys() {
            let seed = self.reconstruct_secret(owner)?;
            if self.survivors[owner] {
                inverses.push(Mask {
                    seed,
                    is_added: false,
                });
                continue;
            }
            let key = KeyPair::from_seed(&seed);
            if key.get_public_key() != masking_key(owner) {
                return Err(Error::Malformed("revealed shares"));
            }
            for neighbor in graph.iter_holders(owner) {
                if self.survivors[neighbor] && graph.has_pairwise_mask(owner, neighbor) {
                    let shared_key = key.derive_shared_key(masking_key(neighbor), &self.session)?;
                    inverses.push(shared_key.derive_mask(neighbor, owner).to_inverse());
                }
            }
        }
        let counted = self.session.select_names(&self.survivors);
        Ok(ResidualMasks { counted, inverses })
    }

    fn reconstruct_secret(&self, owner: usize) -> Result<Seed> {
        let threshold = self.session.graph.get_threshold();
        let shares = self.revealed.get(&owner).map_or(&[][..], Vec::as_slice);
        check_client_count(Phase::Unmasking, shares.len(), threshold)?;
        secret::reconstruct_secret(&shares[..threshold]).ok_or(Error::Malformed("revealed shares"))
    }
}

fn decode_expected_records<const LEN: usize>(
    message: &[u8],
    what: &'static str,
    client_indices: BTreeSet<usize>,
) -> Result<RecordsByClient<LEN>> {
    let records = wire::decode_records(message, what, |client_index| {
        client_indices.contains(&client_index)
    })?;
    if records.len() != client_indices.len() {
        return Err(Error::Malformed(what));
    }
    Ok(records)
}
