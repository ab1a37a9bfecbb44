//! Shards: one client's partition of a corpus.

pub(crate) mod data;
pub(crate) mod directory;
mod dirichlet;
pub(crate) mod partition;
pub(crate) mod stored;
