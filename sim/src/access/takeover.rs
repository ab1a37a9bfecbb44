//! The detection delay and the false lock rate of `watch`.

use std::fmt;

use anyhow::{Result, ensure};
use fed_access::{State, Watch};
use fed_keystrokes::{Press, Sample};
use serde::Serialize;

use super::population::{Population, map_users};
use super::proportion::Proportion;

/// Each user is taken over by this many of the users who follow them in the corpus.
const IMPOSTOR_COUNT: usize = 20;

#[derive(Serialize)]
pub struct TakeoverMetrics {
    /// `None` if the takeover at that rank was never locked.
    median_keys_to_lock: Option<usize>,
    p95_keys_to_lock: Option<usize>,
    /// Takeovers in which the impostor's test samples ended before a lock.
    never_locked: Proportion,
    false_locks_per_10000_keys: f64,
    /// Locks among genuine keys. Each is followed by a reset.
    false_locks: Proportion,
    /// Decisions on genuine keys whose state is `unsure`, including those after a start or a reset.
    unsure: Proportion,
}

pub(super) fn measure_takeovers(population: &Population) -> Result<TakeoverMetrics> {
    let count = population.verifiers.len();
    let runs = map_users("watching", count, |user| {
        let mut watch = Watch::new(population.verifiers[user].clone())?;
        let (mut false_locks, mut unsure) = (Proportion::default(), Proportion::default());
        for press in iterate_presses(population.test_samples[user]) {
            let state = watch.press(press)?.map(|decision| decision.state);
            if let Some(state) = state {
                unsure.record_trial(state == State::Unsure);
            }
            let is_locked = state == Some(State::Locked);
            false_locks.record_trial(is_locked);
            if is_locked {
                watch.reset();
            }
        }
        let impostors = (1..count.min(IMPOSTOR_COUNT + 1)).map(|offset| (user + offset) % count);
        let delays = impostors
            .filter(|&other| !population.test_samples[other].is_empty())
            .map(|other| count_keys_to_lock(watch.clone(), population.test_samples[other]));
        Ok((false_locks, delays.collect::<Result<Vec<_>>>()?, unsure))
    })?;
    let false_locks: Proportion = runs.iter().map(|run| run.0).sum();
    let unsure = runs.iter().map(|run| run.2).sum();
    let mut delays: Vec<Option<usize>> = runs.into_iter().flat_map(|run| run.1).collect();
    ensure!(!delays.is_empty(), "no enrolled user has test samples");
    delays.sort_by_key(|delay| delay.unwrap_or(usize::MAX));
    Ok(TakeoverMetrics {
        median_keys_to_lock: delays[delays.len() / 2],
        p95_keys_to_lock: delays[delays.len() * 95 / 100],
        never_locked: Proportion {
            count: delays.iter().filter(|delay| delay.is_none()).count(),
            trial_count: delays.len(),
        },
        false_locks_per_10000_keys: 1e4 * false_locks.count as f64 / false_locks.trial_count as f64,
        false_locks,
        unsure,
    })
}

fn count_keys_to_lock(mut watch: Watch, impostor: &[Sample]) -> Result<Option<usize>> {
    for (keys, press) in (1..).zip(iterate_presses(impostor)) {
        if causes_lock(&mut watch, press)? {
            return Ok(Some(keys));
        }
    }
    Ok(None)
}

fn causes_lock(watch: &mut Watch, press: Press) -> Result<bool> {
    let decision = watch.press(press)?;
    Ok(decision.is_some_and(|decision| decision.state == State::Locked))
}

fn iterate_presses(samples: &[Sample]) -> impl Iterator<Item = Press> {
    samples.iter().flat_map(|sample| &sample.presses).copied()
}

impl fmt::Display for TakeoverMetrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let format_delay =
            |keys: Option<usize>| keys.map_or("never".into(), |keys| keys.to_string());
        write!(
            f,
            "watch     keys from a takeover to locked: median {}, 95th percentile {}, never {}; \
             false locks per 10,000 keys {:.2} ({} in {}); unsure about the user {}",
            format_delay(self.median_keys_to_lock),
            format_delay(self.p95_keys_to_lock),
            self.never_locked,
            self.false_locks_per_10000_keys,
            self.false_locks.count,
            self.false_locks.trial_count,
            self.unsure
        )
    }
}
