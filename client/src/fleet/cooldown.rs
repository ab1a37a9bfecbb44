//! Delays between the attempts of a member at one action.

use std::time::{Duration, SystemTime};

pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);

/// Suppresses an action for a time. It uses the wall clock, which advances during a suspend.
#[derive(Clone, Copy, Default)]
pub struct Cooldown(Option<(SystemTime, Duration)>);

impl Cooldown {
    pub fn start(duration: Duration) -> Self {
        Self(Some((SystemTime::now(), duration)))
    }

    pub fn is_active(self) -> bool {
        (self.0).is_some_and(|(start, duration)| start.elapsed().is_ok_and(|time| time < duration))
    }
}
