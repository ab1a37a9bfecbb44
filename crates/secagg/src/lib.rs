//! Secure aggregation of fixed-point vectors: the protocol of Bonawitz et al. (2017), on the sparse
//! graph of Bell et al. (2020).
//!
//! An [`Encoding`] packs a vector into one wide integer, with a bit field for each value and
//! headroom for the whole cohort, so a [`SumAccumulator`] adds vectors exactly and in any order. A
//! [`SecAggClient`] masks its integer, and the [`SecAggServer`] reconstructs only the masks that
//! remain in the sum. A [`ParticipationLog`] prevents differencing attacks.
//!
//! This crate does no I/O. From the workspace it imports only `fed_storage::Envelope`.

mod client;
mod encoding;
mod error;
mod graph;
mod mask;
mod packed;
mod participation_log;
mod secret;
mod server;
mod session;
mod step;
mod sum;
mod wire;

pub use client::SecAggClient;
pub use encoding::{ClippingBounds, Encoding};
pub use error::{Error, Result};
pub use graph::{MAX_COHORT_SIZE, MIN_COHORT_SIZE, compute_quorum};
pub use participation_log::ParticipationLog;
pub use server::{PhaseOutcome, ResidualMasks, SecAggServer};
pub use session::SecAggSession;
pub use step::{AuxiliarySum, Phase, Step};
pub use sum::{SumAccumulator, UnmaskedSum};
