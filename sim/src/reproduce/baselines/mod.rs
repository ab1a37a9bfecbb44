//! The paper's baselines. Each is fitted to a training corpus and scores a test corpus.

mod distance;
mod features;
mod labels;
pub mod lstm;
mod svm;
#[cfg(test)]
mod tests;

pub use distance::{score_lda, score_manhattan};
pub use svm::score_svm;
