//! X25519 key agreement, Shamir secret sharing, and the encryption of shares.

use blahaj::Sharks;
use rand::TryRngCore;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use x25519_dalek::{PublicKey, StaticSecret};

use crate::mask::{Mask, Seed};
use crate::{Error, Result, SecAggSession};

pub(crate) type PublicKeyBytes = [u8; 32];
/// A client's public keys for share encryption and for masking.
pub(crate) type PublicKeyPair = [PublicKeyBytes; 2];
pub(crate) type Share = [u8; 16];
/// A holder's shares of a client's self mask seed and of its masking key.
pub(crate) type SharePair = [Share; 2];
pub(crate) const CIPHERTEXT_LEN: usize = size_of::<SharePair>() + 16;
pub(crate) type EncryptedShares = [u8; CIPHERTEXT_LEN];

pub(crate) fn generate_seed() -> Result<Seed> {
    let mut seed = Seed::default();
    rand::rngs::OsRng
        .try_fill_bytes(&mut seed)
        .map_err(|error| {
            Error::Invalid(format!(
                "the operating system's random number generator failed: {error}"
            ))
        })?;
    Ok(seed)
}

/// An X25519 key pair that is derived from a seed.
pub(crate) struct KeyPair(StaticSecret);

impl KeyPair {
    pub fn from_seed(seed: &Seed) -> Self {
        Self(blake3::derive_key("fed-secagg 1 agreement key", seed).into())
    }

    pub fn get_public_key(&self) -> PublicKeyBytes {
        PublicKey::from(&self.0).to_bytes()
    }

    pub fn derive_shared_key(
        &self,
        peer: PublicKeyBytes,
        session: &SecAggSession,
    ) -> Result<SharedKey> {
        let shared = self.0.diffie_hellman(&peer.into());
        if !shared.was_contributory() {
            return Err(Error::Malformed("public key"));
        }
        let material = [*shared.as_bytes(), session.digest];
        let key = blake3::derive_key("fed-secagg 1 agreement", material.as_flattened());
        Ok(SharedKey(key))
    }
}

/// The key of two clients. It serves either one pairwise mask or one ciphertext in each direction.
pub(crate) struct SharedKey([u8; 32]);

impl SharedKey {
    /// The pairwise mask of `client_index`. `neighbor` applies the inverse.
    pub fn derive_mask(&self, client_index: usize, neighbor: usize) -> Mask {
        Mask {
            seed: std::array::from_fn(|index| self.0[index]),
            is_added: client_index < neighbor,
        }
    }

    pub fn encrypt_shares(&self, sender: usize, shares: &SharePair) -> EncryptedShares {
        let mut ciphertext = [0; CIPHERTEXT_LEN];
        let (body, tail) = ciphertext.split_at_mut(size_of::<SharePair>());
        body.copy_from_slice(shares.as_flattened());
        let tag = self
            .build_cipher()
            .seal_in_place_separate_tag(build_nonce(sender), Aad::empty(), body)
            .expect("the plaintext is 32 bytes");
        tail.copy_from_slice(tag.as_ref());
        ciphertext
    }

    pub fn decrypt_shares(
        &self,
        sender: usize,
        mut ciphertext: EncryptedShares,
    ) -> Result<SharePair> {
        let body = self
            .build_cipher()
            .open_in_place(build_nonce(sender), Aad::empty(), &mut ciphertext)
            .map_err(|_| Error::Malformed("encrypted shares"))?;
        let shares = body.as_chunks().0;
        Ok([shares[0], shares[1]])
    }

    fn build_cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &self.0).expect("a 32-byte key"))
    }
}

/// Each of the two clients encrypts once under their key, so the sender's index is a unique nonce.
fn build_nonce(sender: usize) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&(sender as u64).to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

/// Shares of `seed` for up to 255 holders, in order of share index.
pub(crate) fn split_secret(seed: &Seed, threshold: usize, holders: usize) -> Vec<Share> {
    let sharing = Sharks(threshold as u8);
    let shares = sharing.dealer(seed).take(holders);
    shares
        .map(|share| std::array::from_fn(|index| share.y[index].0))
        .collect()
}

/// Reconstructs a seed from exactly a threshold of shares, each with its share index.
pub(crate) fn reconstruct_secret(shares: &[(usize, Share)]) -> Option<Seed> {
    let shares: Vec<_> = shares
        .iter()
        .map(|(share_index, share)| [&[*share_index as u8 + 1], &share[..]].concat())
        .map(|bytes| blahaj::Share::try_from(&bytes[..]).ok())
        .collect::<Option<_>>()?;
    let seed = Sharks(shares.len() as u8).recover(&shares).ok()?;
    seed.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AuxiliarySum, Step};

    /// The text of each `Step` and the derivation labels enter these. A change needs a new `PROTOCOL`.
    #[test]
    fn client_order_and_agreed_keys_are_pinned() {
        let [own, peer] = [[1; 16], [2; 16]].map(|seed| KeyPair::from_seed(&seed));
        let [first, second] = [AuxiliarySum::First, AuxiliarySum::Second].map(Step::Auxiliary);
        let actual = [Step::Round(1), first, second].map(|step| {
            let cohort = ["a", "b", "c", "d", "e"].map(String::from);
            let session = SecAggSession::new("run", step, [7; 32], cohort.into()).unwrap();
            let SharedKey(key) = own
                .derive_shared_key(peer.get_public_key(), &session)
                .unwrap();
            format!(
                "{} {:.16}",
                session.clients.concat(),
                blake3::Hash::from(key).to_hex().as_str()
            )
        });
        assert_eq!(
            actual,
            [
                "ceabd 5e62c6df32e1257b",
                "acedb 7a951fe8c7f886ff",
                "daceb fd6cde25dceee046"
            ]
        );
    }
}
