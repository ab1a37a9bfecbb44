//! Limits consecutive failed attempts, with a delay that doubles.

use serde::{Deserialize, Serialize};

use super::problem::{Problem, ProblemCode};

const FIRST_DELAY_SECONDS: u64 = 30;
const MAX_DELAY_SECONDS: u64 = 3600;
/// The count returns to 0 this long after the last failure.
const EXPIRY_SECONDS: u64 = 24 * 3600;

/// Timestamps are Unix seconds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct FailureCounter {
    failure_count: u32,
    last_failure_at: u64,
    blocked_until: u64,
}

impl FailureCounter {
    pub fn count_failures(self, now: u64) -> u32 {
        let has_expired = now >= self.last_failure_at + EXPIRY_SECONDS;
        if has_expired { 0 } else { self.failure_count }
    }

    /// Seconds until the next attempt is allowed.
    pub fn get_delay(self, now: u64) -> u64 {
        self.blocked_until.saturating_sub(now)
    }

    pub fn check_attempt(self, now: u64) -> Result<(), Problem> {
        let (delay, count) = (self.get_delay(now), self.failure_count);
        if delay == 0 {
            return Ok(());
        }
        let detail = format!(
            "{count} consecutive attempts of this user failed; retry in {delay} s, or use another factor"
        );
        Err(Problem::new(ProblemCode::TooManyFailures, detail).with_retry_after(delay))
    }

    pub fn record_failure(&mut self, now: u64, max_failure_count: u32) {
        self.failure_count = self.count_failures(now).saturating_add(1);
        self.last_failure_at = now;
        if let Some(excess_count) = self.failure_count.checked_sub(max_failure_count) {
            let delay = FIRST_DELAY_SECONDS.saturating_mul(2_u64.saturating_pow(excess_count));
            self.blocked_until = now + delay.min(MAX_DELAY_SECONDS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_starts_at_the_limit_doubles_up_to_an_hour_and_expires() {
        let (mut counter, mut now, mut delays) = (FailureCounter::default(), 0, Vec::new());
        for _ in 0..100 {
            counter.check_attempt(now).unwrap();
            counter.record_failure(now, 3);
            delays.push(counter.get_delay(now));
            now += counter.get_delay(now);
        }
        assert_eq!(delays[..6], [0, 0, 30, 60, 120, 240]);
        assert_eq!(delays[99], MAX_DELAY_SECONDS);
        assert!(counter.check_attempt(now - 1).is_err());
        counter.record_failure(now + EXPIRY_SECONDS, 3);
        assert_eq!(counter.count_failures(now + EXPIRY_SECONDS), 1);
    }
}
