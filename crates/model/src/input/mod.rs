//! Converts keystrokes to the network's inputs.

pub mod batch;
pub mod timing;
pub mod vocabulary;
