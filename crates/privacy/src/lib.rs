//! Client-level central differential privacy, over all the sums that a run releases.
//!
//! Two federations are adjacent if one client's data is replaced. Each sum is a Gaussian mechanism
//! on a cohort of fixed size, sampled without replacement. The [`Accountant`] composes them in Rényi
//! differential privacy (RDP), and calibrates the [`Noise`] of each.
//!
//! This crate imports nothing else from the workspace.

mod accountant;
mod error;
mod noise;
mod release;
mod renyi;

pub use accountant::Accountant;
pub use error::Error;
pub use noise::{Gaussian, Noise};
pub use release::Release;
