use std::sync::atomic::{AtomicU64, Ordering};

/// Counts the bytes of messages, without the framing of HTTP/2 and TLS.
#[derive(Default)]
pub struct Traffic {
    received: AtomicU64,
    sent: AtomicU64,
}

impl Traffic {
    pub fn add_received(&self, byte_count: usize) {
        self.received
            .fetch_add(byte_count as u64, Ordering::Relaxed);
    }

    pub fn add_sent(&self, byte_count: usize) {
        self.sent.fetch_add(byte_count as u64, Ordering::Relaxed);
    }

    /// The bytes received and sent since the last call.
    pub fn take_counts(&self) -> (u64, u64) {
        let take = |counter: &AtomicU64| counter.swap(0, Ordering::Relaxed);
        (take(&self.received), take(&self.sent))
    }
}
