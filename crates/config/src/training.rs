//! The `[model]`, `[training]` and `[central]` tables.

use serde::{Deserialize, Serialize};

use crate::error::{Error, check_limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSection {
    /// Start from the pretrained weights in the binaries, not from the backbone alone.
    #[serde(rename = "shipped")]
    pub pretrained: bool,
    /// A directory, or a hub id with an optional `@revision`.
    pub backbone: String,
    pub timing: Timing,
    pub key_encoder: KeyEncoder,
}

/// How a key's times become its temporal embedding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    /// CharBERT.
    None,
    /// Equation 4: one table, looked up by hold time and by flight time.
    Paper,
    /// Hold, flight and gap, each spread over overlapping bins.
    Smooth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyEncoder {
    /// The paper's: one narrow bi-GRU.
    Plain,
    /// Neighbouring keys, two bi-GRUs, and a readout of every key.
    Rich,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    /// One row per user, shared by all clients.
    Classifier,
    /// An embedding. Each user's template stays on their device.
    Contrastive,
    /// The timing head's likelihood. A model without that head is trained as by `Contrastive`.
    Likelihood,
}

/// Each level freezes what the ones before it do, and more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FrozenLayers {
    Nothing,
    #[serde(rename = "word-table")]
    TokenEmbeddings,
    LookupTables,
}

/// A sampled client's work in one round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainingSection {
    pub objective: Objective,
    pub frozen: FrozenLayers,
    pub epochs: usize,
    /// Caps the optimizer steps, so that a client with many samples is not a straggler.
    pub max_steps: usize,
    #[serde(rename = "batch")]
    pub batch_size: usize,
    pub learning_rate: f32,
    pub dropout: f32,
    /// FedProx's mu; 0 is plain FedAvg.
    pub proximal: f32,
}

/// The overrides for centralized training (`fed-sim train`).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CentralSection {
    pub epochs: usize,
    #[serde(rename = "batch")]
    pub batch_size: usize,
    pub learning_rate: f32,
    pub warmup_steps: usize,
    /// Decay the learning rate linearly to zero.
    pub decay: bool,
}

pub(crate) fn check_ranges(
    training: &TrainingSection,
    central: &CentralSection,
) -> Result<(), Error> {
    let limits = [
        ("training.epochs", training.epochs as f32, 0.0, 1000.0),
        ("training.max_steps", training.max_steps as f32, 1.0, 1e6),
        ("training.batch", training.batch_size as f32, 1.0, 512.0),
        ("training.learning_rate", training.learning_rate, 0.0, 1.0),
        ("training.dropout", training.dropout, 0.0, 0.9),
        ("training.proximal", training.proximal, 0.0, 1e6),
        ("central.epochs", central.epochs as f32, 0.0, 1000.0),
        ("central.batch", central.batch_size as f32, 1.0, 512.0),
        ("central.learning_rate", central.learning_rate, 0.0, 1.0),
    ];
    check_limits("", &limits)
}
