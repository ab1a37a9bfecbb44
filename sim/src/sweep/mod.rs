//! `fed-sim sweep`: one `fed-sim run` for each combination of config values and each seed.

mod command;
mod grid;

pub use command::{Args, run};
