//! Sets the pace of check-ins, and decides when enough clients are available for a run. It does no
//! I/O, and its memory does not grow with the fleet.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fed_federation::{ClientId, Eligibility, FederationSettings};

use crate::driver::count_max_non_training;

/// Each active client adds this to the poll interval, so a large fleet checks in 167 times a second.
const POLL_INTERVAL_PER_CLIENT: Duration = Duration::from_millis(6);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(30);
const MAX_POLL_INTERVAL: Duration = Duration::from_mins(10);

/// The shortest delay for a client that awaits a run.
const MIN_WAITING_DELAY: Duration = Duration::from_secs(1);

/// The delay of a client that awaits a run is the time since another last arrived, divided by this.
const BACKOFF_DIVISOR: u32 = 10;

/// A participant checks in this many times within the shortest timeout that it must meet.
const CHECK_INS_PER_TIMEOUT: u32 = 15;

struct Candidate {
    expiry: Instant,
    declines_rounds: bool,
}

pub struct Admission {
    run_interval: Duration,
    explicit_poll_interval: Option<Duration>,
    task_poll_interval: Duration,
    min_client_count: usize,
    max_non_training: usize,
    pub active_client_count: u64,
    /// `None` while no run may start: one is in progress, or the privacy budget is spent.
    due_at: Option<Instant>,
    /// The available clients that have checked in since the run became due.
    candidates: HashMap<ClientId, Candidate>,
    last_arrival: Option<Instant>,
    /// Since the run became due, a client was not counted because it declines the rounds.
    has_refused_client: bool,
}

impl Admission {
    pub fn new(
        settings: &FederationSettings,
        min_client_count: usize,
        run_interval: Duration,
        explicit_poll_interval: Option<Duration>,
    ) -> Self {
        let timeouts = settings.timeouts;
        Self {
            run_interval,
            explicit_poll_interval,
            task_poll_interval: timeouts.reply.min(timeouts.keepalive) / CHECK_INS_PER_TIMEOUT,
            min_client_count,
            max_non_training: count_max_non_training(settings),
            active_client_count: 0,
            due_at: None,
            candidates: HashMap::new(),
            last_arrival: None,
            has_refused_client: false,
        }
    }

    /// The poll interval that keeps the rate of check-ins bounded.
    fn get_load_interval(&self) -> Duration {
        let client_count = u32::try_from(self.active_client_count).unwrap_or(u32::MAX);
        (POLL_INTERVAL_PER_CLIENT * client_count).min(MAX_POLL_INTERVAL)
    }

    pub fn get_poll_interval(&self) -> Duration {
        let default = || (MIN_POLL_INTERVAL.min(self.run_interval)).max(self.get_load_interval());
        self.explicit_poll_interval.unwrap_or_else(default)
    }

    /// For a participant of the run in progress.
    pub fn get_task_poll_interval(&self) -> Duration {
        self.task_poll_interval.min(self.get_poll_interval())
    }

    /// `delay` is the time until the next run, or `None` if none may start.
    pub fn schedule_run(&mut self, delay: Option<Duration>, now: Instant) {
        let is_already_due = self.due_at.is_some_and(|due_at| due_at <= now);
        if delay != Some(Duration::ZERO) || !is_already_due {
            self.due_at = delay.map(|delay| now + delay);
            self.candidates.clear();
            self.has_refused_client = false;
        }
    }

    /// Records a check-in outside a run, and returns the delay before the client's next one.
    pub fn record_check_in(
        &mut self,
        client: &ClientId,
        eligibility: Option<Eligibility>,
        now: Instant,
    ) -> Duration {
        let poll_interval = self.get_poll_interval();
        let (Some(eligibility), Some(due_at)) = (eligibility, self.due_at) else {
            self.candidates.remove(client);
            return poll_interval;
        };
        let min_delay = MIN_WAITING_DELAY
            .max(self.get_load_interval())
            .min(poll_interval);
        if now < due_at {
            return (due_at - now).clamp(min_delay, poll_interval);
        }
        let is_new = self.candidates.remove(client).is_none();
        let (training_count, other_count) = self.count_candidates();
        let has_room = training_count + other_count < self.min_client_count
            && (!eligibility.declines_rounds || other_count < self.max_non_training);
        self.has_refused_client |= eligibility.declines_rounds && !has_room;
        if is_new && has_room {
            self.last_arrival = Some(now);
        }
        let waiting_since = self.last_arrival.map_or(due_at, |time| time.max(due_at));
        let delay = ((now - waiting_since) / BACKOFF_DIVISOR).clamp(min_delay, poll_interval);
        if has_room {
            let candidate = Candidate {
                expiry: now + 2 * delay + MIN_POLL_INTERVAL,
                declines_rounds: eligibility.declines_rounds,
            };
            self.candidates.insert(client.clone(), candidate);
        }
        delay
    }

    /// The candidates that would train, and the others.
    fn count_candidates(&self) -> (usize, usize) {
        let others = self
            .candidates
            .values()
            .filter(|candidate| candidate.declines_rounds);
        let other_count = others.count();
        (self.candidates.len() - other_count, other_count)
    }

    pub fn expire_candidates(&mut self, now: Instant) {
        self.candidates
            .retain(|_, candidate| candidate.expiry > now);
    }

    pub fn has_enough_clients(&self) -> bool {
        self.candidates.len() >= self.min_client_count
    }

    /// The text after "waiting for", when a run is due.
    pub fn describe_wait(&self) -> String {
        let (count, minimum) = (self.candidates.len(), self.min_client_count);
        let note = match self.has_refused_client {
            true => ", besides those that have reached their --max-rounds",
            false => "",
        };
        format!("clients: {count} of {minimum} are available{note}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    /// Four clients, of which two train in each round.
    fn create_admission() -> Admission {
        let mut settings = FederationSettings::new(4, 1);
        settings.fraction = 0.5;
        Admission::new(&settings, 4, DAY, None)
    }

    fn check_in(admission: &mut Admission, index: u32, declines_rounds: bool, now: Instant) -> u64 {
        let eligibility = Eligibility {
            declines_rounds,
            ..Eligibility::default()
        };
        let client = ClientId::new(&index.to_string()).unwrap();
        admission
            .record_check_in(&client, Some(eligibility), now)
            .as_secs()
    }

    #[test]
    fn the_pace_follows_the_schedule_and_the_size_of_the_fleet() {
        let (mut admission, now) = (create_admission(), Instant::now());
        admission.schedule_run(Some(DAY), now);
        assert_eq!(check_in(&mut admission, 0, false, now), 30);
        assert_eq!(
            check_in(&mut admission, 0, false, now + DAY - Duration::from_secs(7)),
            7
        );
        assert_eq!(check_in(&mut admission, 0, false, now + DAY), 1);
        assert_eq!(
            check_in(
                &mut admission,
                0,
                false,
                now + DAY + Duration::from_secs(50)
            ),
            5
        );
        admission.active_client_count = 100_000;
        assert_eq!(check_in(&mut admission, 1, false, now + DAY), 600);
    }

    #[test]
    fn a_run_needs_a_cohort_that_trains_and_keeps_no_more_candidates_than_it_needs() {
        let (mut admission, now) = (create_admission(), Instant::now());
        admission.schedule_run(Some(Duration::ZERO), now);
        for index in 0..100 {
            check_in(&mut admission, index, true, now);
        }
        check_in(&mut admission, 100, false, now);
        check_in(&mut admission, 100, false, now);
        assert!(!admission.has_enough_clients());
        for index in 101..200 {
            check_in(&mut admission, index, false, now);
        }
        assert!(admission.has_enough_clients());
        assert_eq!(admission.candidates.len(), 4);
        admission.expire_candidates(now + Duration::from_mins(1));
        assert!(!admission.has_enough_clients());
    }
}
