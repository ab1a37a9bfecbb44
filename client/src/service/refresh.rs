//! Refreshes profiles from accepted typing, and retains that typing for a federation.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use fed_access::{Far, Profile, RetentionLimits, Verdict};
use fed_keystrokes::Sample;
use prometheus_client::metrics::counter::Counter;

use super::user::{ProfileName, RETAINED_TYPING_RECORD, User};

/// A refresh of free text costs several verifications, so a replica does 10 a second at most.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
const MAX_BURST_COUNT: u32 = 40;

#[derive(Clone)]
pub struct Refresher {
    /// `None` unless the service is a client of a federation.
    retention: Option<RetentionLimits>,
    /// When the rate limit's token bucket is full again.
    refilled_at: Arc<Mutex<Instant>>,
    skipped_count: Counter,
}

/// The decision whether one call may refresh free text. It precedes the call's query, which reads
/// the retained typing only if so.
pub struct RefreshPlan {
    refresher: Refresher,
    has_budget: bool,
}

impl Refresher {
    pub fn new(retention: Option<RetentionLimits>, skipped_count: Counter) -> Self {
        Self {
            retention,
            refilled_at: Arc::new(Mutex::new(Instant::now())),
            skipped_count,
        }
    }

    /// Without an idle core, a refresh would delay other calls.
    pub fn plan_refresh(&self, has_idle_core: bool) -> RefreshPlan {
        let refilled_at = *self
            .refilled_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        RefreshPlan {
            refresher: self.clone(),
            has_budget: has_idle_core
                && refilled_at < Instant::now() + REFRESH_INTERVAL * MAX_BURST_COUNT,
        }
    }

    /// The record that [`Refresher::retain_samples`] reads.
    pub fn get_record_name(&self, name: ProfileName) -> Option<String> {
        let is_retained = self.retention.is_some() && name == ProfileName::Text;
        is_retained.then(|| RETAINED_TYPING_RECORD.into())
    }

    /// `samples` must be free text that the user is known to have typed.
    pub fn retain_samples(&self, user: &mut User, samples: &[Sample]) -> Result<()> {
        let Some(limits) = self.retention else {
            return Ok(());
        };
        let mut typing = user.read_retained_typing()?;
        for sample in samples {
            typing.add_sample(sample, None, user.records.timestamp, limits);
        }
        user.write_retained_typing(&typing, limits.max_age);
        Ok(())
    }

    fn spend_token(&self) {
        let mut refilled_at = self
            .refilled_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *refilled_at = Instant::now().max(*refilled_at) + REFRESH_INTERVAL;
    }
}

impl RefreshPlan {
    pub fn get_record_name(&self, name: ProfileName) -> Option<String> {
        let record_name = self.refresher.get_record_name(name);
        record_name.filter(|_| self.has_budget)
    }

    /// Call it after every verification of `sample` by `profile`, whatever the verdict.
    pub fn apply_verdict(
        &self,
        user: &mut User,
        (name, profile): (ProfileName, &Profile),
        (sample, verdict): (Sample, &Verdict),
    ) -> Result<()> {
        if verdict.score.is_err() {
            return Ok(());
        }
        if profile.model().is_none() {
            let mut profile = profile.clone();
            let is_added = profile.apply_verdict(&sample, verdict, None, &user.model.models)?;
            user.state.profiles.entry(name).or_default().refresh_count += u64::from(is_added);
            user.write_profile(name, &profile);
        } else if verdict.accepted && verdict.score.is_ok_and(|s| Far::default().accepts(s)) {
            self.refresh_free_text(user, profile, &[sample], Some(verdict))?;
        }
        Ok(())
    }

    /// `samples` must be accepted at the default threshold, by `verdict`, or else trusted in a stream.
    pub fn refresh_free_text(
        &self,
        user: &mut User,
        profile: &Profile,
        samples: &[Sample],
        verdict: Option<&Verdict>,
    ) -> Result<()> {
        if !self.has_budget {
            self.refresher.skipped_count.inc_by(samples.len() as u64);
            return Ok(());
        }
        self.refresher.retain_samples(user, samples)?;
        let (mut profile, mut refresh_count) = (profile.clone(), 0);
        for sample in samples {
            self.refresher.spend_token();
            refresh_count += u64::from(match verdict {
                Some(verdict) => {
                    profile.apply_verdict(sample, verdict, None, &user.model.models)?
                }
                None => profile.adapt(sample, None, &user.model.models)?,
            });
        }
        if refresh_count > 0 {
            let state = user.state.profiles.entry(ProfileName::Text).or_default();
            state.refresh_count += refresh_count;
            user.write_profile(ProfileName::Text, &profile);
        }
        Ok(())
    }
}
