//! The built-in configs, and which values of a config come from one.

use std::collections::BTreeSet;

pub(crate) const DEFAULT: &str = include_str!("../../../configs/default.toml");
pub(crate) const PAPER: &str = include_str!("../../../configs/paper.toml");
pub(crate) const PEER: &str = include_str!("../../../configs/peer.toml");

/// A built-in config.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Preset {
    #[default]
    Default,
    Paper,
    Peer,
}

impl Preset {
    pub(crate) const ALL: [(Self, &str, &str); 3] = [
        (Self::Default, "default", DEFAULT),
        (Self::Paper, "paper", PAPER),
        (Self::Peer, "peer", PEER),
    ];
}

/// Which values of a config the user chose.
#[derive(Clone, Debug, Default)]
pub struct ConfigSource {
    /// Supplies every key that is not in `explicit_keys`.
    pub preset: Preset,
    /// The dotted keys that the user's file or flags set.
    pub explicit_keys: BTreeSet<String>,
}
