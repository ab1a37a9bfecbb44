//! `fed-client demo`: one page on loopback, on a temporary verification service.

mod command;
mod routes;
mod shard;

pub use command::{Args, run_demo};
