//! Confidence intervals, accuracy by sample length and t-SNE projections.

pub mod bootstrap;
pub mod probes;
pub mod tsne;
