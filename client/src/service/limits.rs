//! The limits that docs/service.md states.

use std::time::Duration;

pub const MAX_BODY_BYTES: usize = 2 << 20;
pub const MAX_EVENT_COUNT: usize = 20_000;
/// Of a user's or a stream's id, in characters.
pub const MAX_ID_LENGTH: usize = 256;
pub const MAX_STREAMS_PER_USER: usize = 64;
pub const MAX_CONNECTION_COUNT: usize = 1024;
pub const MAX_HEADER_BYTES: usize = 16 << 10;

/// The calls in progress share this budget. Each takes its body's length, and at least the minimum.
pub const IN_FLIGHT_BYTES: usize = 32 << 20;
pub const MIN_CALL_BYTES: usize = 128 << 10;

pub const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also the idle timeout of a connection. It exceeds the 60 s of common proxies, so that they close first.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
pub const BODY_TIMEOUT: Duration = Duration::from_secs(10);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);
