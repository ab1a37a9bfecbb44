//! The gRPC service. It authenticates callers and limits what they send, and decides nothing else.

pub mod authorization;
mod connection;
mod control;
mod server;
mod service;
mod traffic;
mod transfer;

pub use server::serve_clients;
pub use service::{MAX_CONCURRENT_DOWNLOADS, ResponseStream, RunEndpoint, Service};
pub use traffic::Traffic;
pub use transfer::stream_file;
