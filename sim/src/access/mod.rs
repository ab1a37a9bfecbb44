//! `fed-sim access`: the error rates of the authentication commands on a corpus.

mod adaptation;
mod command;
mod fixed_text;
pub mod forgeries;
mod free_text;
mod login;
mod population;
mod proportion;
mod robustness;
mod synthesis;
mod takeover;

pub use command::{Args, run_access};
