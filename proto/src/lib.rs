//! The gRPC contract between the coordinator and its clients: the generated code, its conversion
//! to and from the messages of the state machines, and the limits of the transport.
//!
//! May import `fed-federation` and `fed-secagg`.

mod chunks;
mod convert;
pub mod limits;
pub mod wire;

pub use chunks::{DigestVerifier, split_into_chunks};
pub use convert::{
    PROTOCOL_VERSION, ServerMessageEncoder, parse_client_message, parse_digest, parse_model,
    parse_server_message, to_status,
};
