//! The limits of the transport, which are the same at both ends.

use std::time::{Duration, Instant};

/// The largest control message. A label map of 200,000 users fits.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The largest blob of a model. All of BERT-large takes 1.3 GiB.
pub const MAX_BLOB_BYTES: u64 = 2 << 30;

pub const CHUNK_BYTES: usize = 128 << 10;

/// Bytes in flight on one call. At 50 ms of latency this carries 160 MiB/s, more than a gigabit link.
pub const STREAM_WINDOW: u32 = 8 << 20;

/// Larger than a call's window, so that a transfer never blocks the control stream.
pub const CONNECTION_WINDOW: u32 = STREAM_WINDOW + (1 << 20);

/// For a new connection to join the run.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// For the next chunk of a transfer.
pub const CHUNK_TIMEOUT: Duration = Duration::from_secs(120);

/// The largest HTTP/2 frame for a process with `connection_count` connections. Large frames save
/// system calls, but each connection keeps a buffer of that size.
pub fn compute_max_frame_bytes(connection_count: usize) -> u32 {
    const TOTAL_BUFFER_BYTES: usize = 32 << 20;
    const MIN_FRAME_BYTES: usize = 16 << 10;
    (TOTAL_BUFFER_BYTES / connection_count.max(1)).clamp(MIN_FRAME_BYTES, 2 * CHUNK_BYTES) as u32
}

/// The ping interval and the ping timeout that together make up `keepalive_timeout`.
pub fn split_keepalive_timeout(keepalive_timeout: Duration) -> (Duration, Duration) {
    let interval = keepalive_timeout / 3;
    (interval, keepalive_timeout - interval)
}

/// Calls and control messages on one connection. A round takes about eight.
const REQUESTS_PER_SECOND: f64 = 1000.0;
const REQUEST_BURST: f64 = 10_000.0;

/// A token bucket for one peer's requests.
pub struct RateLimiter {
    tokens: f64,
    updated_at: Instant,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self {
            tokens: REQUEST_BURST,
            updated_at: Instant::now(),
        }
    }
}

impl RateLimiter {
    pub fn acquire_request(&mut self, now: Instant) -> Result<(), tonic::Status> {
        let refill = now.duration_since(self.updated_at).as_secs_f64() * REQUESTS_PER_SECOND;
        let tokens = (self.tokens + refill).min(REQUEST_BURST) - 1.0;
        if tokens < 0.0 {
            let message = format!("more than {REQUESTS_PER_SECOND} requests per second");
            return Err(tonic::Status::resource_exhausted(message));
        }
        *self = Self {
            tokens,
            updated_at: now,
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_over_the_burst_are_rejected_until_tokens_refill() {
        let mut limiter = RateLimiter::default();
        let now = Instant::now();
        let mut count_accepted = |time| {
            (0..20_000)
                .take_while(|_| limiter.acquire_request(time).is_ok())
                .count()
        };
        assert_eq!(count_accepted(now), 10_000);
        assert_eq!(count_accepted(now + Duration::from_secs(2)), 2000);
    }
}
