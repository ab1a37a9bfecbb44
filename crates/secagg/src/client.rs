//! The client's state machine for one attempt at secure aggregation.

use std::collections::BTreeMap;
use std::io;

use crate::graph::check_client_count;
use crate::mask::{self, Mask, Seed};
use crate::secret::{self, KeyPair, PublicKeyBytes, SharePair, SharedKey, generate_seed};
use crate::wire::{self, RecordsByClient};
use crate::{Error, ParticipationLog, Phase, Result, SecAggSession};

/// Call each phase's method once, in order. After an error or a call out of order, every call
/// fails.
pub struct SecAggClient {
    session: SecAggSession,
    client_index: usize,
    minimum: usize,
    self_seed: Seed,
    masking_seed: Seed,
    state: State,
}

enum State {
    Joined { encryption_key: KeyPair },
    Shared { peers: Peers, own: SharePair },
    Masked { held: BTreeMap<usize, SharePair> },
    Finished,
}

/// By client index: the key that encrypts the shares exchanged with that peer, and its public
/// masking key.
type Peers = BTreeMap<usize, (SharedKey, PublicKeyBytes)>;

impl SecAggClient {
    /// Generates new secrets, and returns the message of [`Phase::AdvertiseKeys`]. The client
    /// rejects any sum over fewer than `minimum` clients.
    pub fn advertise_keys(
        session: SecAggSession,
        name: &str,
        minimum: usize,
        log: &ParticipationLog,
    ) -> Result<(Self, Vec<u8>)> {
        let client_index = session
            .find_client_index(name)
            .ok_or(Error::Unexpected(Phase::AdvertiseKeys))?;
        check_minimum(session.clients.len(), minimum)?;
        // Failing here saves the client its training, and the cohort a timeout.
        log.with_upload(&session, client_index)?;
        let (encryption_key, masking_seed) =
            (KeyPair::from_seed(&generate_seed()?), generate_seed()?);
        let keys = [
            encryption_key.get_public_key(),
            KeyPair::from_seed(&masking_seed).get_public_key(),
        ]
        .concat();
        let participant = Self {
            session,
            client_index,
            minimum,
            self_seed: generate_seed()?,
            masking_seed,
            state: State::Joined { encryption_key },
        };
        Ok((participant, keys))
    }

    /// Secret-shares both seeds among the peers in `peer_keys`, and returns the message of
    /// [`Phase::ShareKeys`].
    pub fn share_keys(&mut self, peer_keys: &[u8]) -> Result<Vec<u8>> {
        let State::Joined { encryption_key } = self.take_state() else {
            return Err(Error::Unexpected(Phase::ShareKeys));
        };
        let (graph, own_index) = (self.session.graph, self.client_index);
        let is_holder = |client_index| {
            client_index != own_index && graph.get_share_index(own_index, client_index).is_some()
        };
        let peer_keys = wire::decode_records(peer_keys, "public keys", is_holder)?;
        check_client_count(
            Phase::AdvertiseKeys,
            peer_keys.len() + 1,
            graph.get_threshold(),
        )?;

        let [self_mask_shares, masking_key_shares] =
            [self.self_seed, self.masking_seed].map(|seed| {
                secret::split_secret(
                    &seed,
                    graph.get_threshold(),
                    graph.iter_holders(own_index).count(),
                )
            });
        let (mut peers, mut ciphertexts, mut own) =
            (Peers::new(), RecordsByClient::new(), SharePair::default());
        for (share_index, holder) in graph.iter_holders(own_index).enumerate() {
            let shares = [
                self_mask_shares[share_index],
                masking_key_shares[share_index],
            ];
            if holder == own_index {
                own = shares;
            } else if let Some(keys) = peer_keys.get(&holder) {
                let [peer_encryption_key, peer_masking_key] = wire::split_public_keys(keys);
                let shared_key =
                    encryption_key.derive_shared_key(peer_encryption_key, &self.session)?;
                ciphertexts.insert(holder, shared_key.encrypt_shares(own_index, &shares));
                peers.insert(holder, (shared_key, peer_masking_key));
            }
        }
        self.state = State::Shared { peers, own };
        Ok(wire::encode_records(ciphertexts))
    }

    /// Masks `upload` in place, for [`Phase::Upload`]. `store` must persist the log's bytes. After
    /// an error the upload is not masked, and must not be sent.
    pub fn mask_upload(
        &mut self,
        peer_shares: &[u8],
        upload: &mut [u8],
        log: &mut ParticipationLog,
        store: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let State::Shared { peers, own } = self.take_state() else {
            return Err(Error::Unexpected(Phase::Upload));
        };
        let (graph, own_index) = (self.session.graph, self.client_index);
        let peer_shares = wire::decode_records(peer_shares, "encrypted shares", |client_index| {
            peers.contains_key(&client_index)
        })?;
        check_client_count(
            Phase::ShareKeys,
            peer_shares.len() + 1,
            graph.get_threshold(),
        )?;

        let masking = KeyPair::from_seed(&self.masking_seed);
        let mut held = BTreeMap::from([(own_index, own)]);
        let mut masks = vec![Mask {
            seed: self.self_seed,
            is_added: true,
        }];
        for (sender, ciphertext) in peer_shares {
            let (shared_key, peer_masking_key) = &peers[&sender];
            held.insert(sender, shared_key.decrypt_shares(sender, ciphertext)?);
            if graph.has_pairwise_mask(own_index, sender) {
                masks.push(
                    masking
                        .derive_shared_key(*peer_masking_key, &self.session)?
                        .derive_mask(own_index, sender),
                );
            }
        }
        if masks.len() == 1 {
            return Err(Error::Disconnected);
        }
        log.commit(log.with_upload(&self.session, own_index)?, store)?;
        mask::apply_masks(&masks, upload);
        self.state = State::Masked { held };
        Ok(())
    }

    /// Returns the message of [`Phase::Unmasking`]: a share of each survivor's self mask seed and
    /// of each dropout's masking key, never both. `store` must persist the log's bytes.
    pub fn reveal_shares(
        &mut self,
        survivors: &[u8],
        log: &mut ParticipationLog,
        store: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Result<Vec<u8>> {
        let State::Masked { held } = self.take_state() else {
            return Err(Error::Unexpected(Phase::Unmasking));
        };
        let (graph, own_index) = (self.session.graph, self.client_index);
        let survivors = wire::decode_survivors(survivors, self.session.clients.len())?;
        // A survivor that never sent shares would inflate the count without adding a mask.
        let is_fabricated =
            |client_index: usize| survivors[client_index] && !held.contains_key(&client_index);
        if !survivors[own_index] || graph.iter_holders(own_index).any(is_fabricated) {
            return Err(Error::Malformed("list of survivors"));
        }
        check_minimum(survivors.iter().filter(|&&s| s).count(), self.minimum)?;
        graph.check_survivors(&survivors)?;
        log.commit(log.with_reveal(&self.session, &survivors)?, store)?;

        let select_share = |(owner, [self_mask_share, masking_key_share]): (usize, SharePair)| {
            (
                owner,
                if survivors[owner] {
                    self_mask_share
                } else {
                    masking_key_share
                },
            )
        };
        Ok(wire::encode_records(
            held.into_iter().map(select_share).collect(),
        ))
    }

    /// The digest of the names in `survivors`, the coordinator's message of [`Phase::Unmasking`].
    pub fn digest_survivors(&self, survivors: &[u8]) -> Result<String> {
        let survivors = wire::decode_survivors(survivors, self.session.clients.len())?;
        Ok(crate::participation_log::digest_survivors(
            &self.session,
            &survivors,
        ))
    }

    fn take_state(&mut self) -> State {
        std::mem::replace(&mut self.state, State::Finished)
    }
}

fn check_minimum(clients: usize, minimum: usize) -> Result<()> {
    if clients < minimum {
        return Err(Error::BelowMinimum { clients, minimum });
    }
    Ok(())
}
