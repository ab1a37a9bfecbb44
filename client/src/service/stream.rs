//! Continuous authentication. A stream's state is in the database, so any replica can take its next events.

use std::time::{Duration, Instant};

use fed_access::{Decision, Recording, Refusal, State, Verifier, Watch};

use super::engine::Service;
use super::limits::MAX_STREAMS_PER_USER;
use super::problem::{Problem, ProblemCode};
use super::refresh::RefreshPlan;
use super::store::{UserKey, UserQuery};
use super::user::{ProfileName, StreamDecision, StreamState, User};

/// All three run from a stream's last event. Its latest keys expire soon after its trust has.
const RECENT_TYPING_LIFETIME: Duration = Watch::DEFAULT_TRUST_TIMEOUT.saturating_mul(2);
const IDLE_LIFETIME_SECONDS: u64 = 3600;
const LOCKED_LIFETIME_SECONDS: u64 = 24 * 3600;

struct StreamUpdate {
    stream_digest: i64,
    recording: Recording,
    plan: RefreshPlan,
    max_failure_count: u32,
}

impl Service {
    pub(super) async fn watch_stream(
        &self,
        user_key: &UserKey,
        stream_id: &str,
        recording: Recording,
    ) -> Result<StreamDecision, Problem> {
        if recording.is_indexed() {
            let detail = "a stream needs free text: events with a code, not an index";
            return Err(Problem::new(ProblemCode::InvalidRequest, detail));
        }
        let update = StreamUpdate {
            stream_digest: self.compute_stream_digest(user_key, stream_id),
            recording,
            plan: self.plan_refresh(),
            max_failure_count: self.settings.max_failure_count,
        };
        let mut record_names = vec![
            ProfileName::Text.get_profile_record().into(),
            format_typing_record(update.stream_digest),
        ];
        record_names.extend(update.plan.get_record_name(ProfileName::Text));
        let query = UserQuery::from_names(record_names);
        let operation = move |user: &mut User| update.apply_to(user);
        self.update_user("stream", user_key, &query, operation)
            .await
    }

    pub(super) async fn end_stream(
        &self,
        user_key: &UserKey,
        stream_id: &str,
    ) -> Result<(), Problem> {
        let stream_digest = self.compute_stream_digest(user_key, stream_id);
        let operation = move |user: &mut User| {
            user.check_existence()?;
            remove_stream(user, stream_digest);
            (user.is_modified, user.audit_outcome) = (true, Some("ended"));
            Ok(())
        };
        self.update_user("stream", user_key, &UserQuery::default(), operation)
            .await
    }

    fn compute_stream_digest(&self, user_key: &UserKey, stream_id: &str) -> i64 {
        (self.store).compute_digest("stream", user_key, stream_id.as_bytes())
    }
}

impl StreamUpdate {
    fn apply_to(&self, user: &mut User) -> Result<StreamDecision, Problem> {
        let profile = user.require_profile(ProfileName::Text)?;
        if profile.model().is_none() {
            let detail = "a stream needs a profile of free text, and this user's is of a phrase";
            return Err(Problem::new(ProblemCode::NotEnrolled, detail));
        }
        let (now, events) = (user.records.timestamp, self.recording.get_events());
        let stream = user.state.streams.remove(&self.stream_digest);
        let is_new = stream.is_none();
        if is_new && !events.is_empty() || events.iter().any(|e| e.into_key_event().is_none()) {
            user.state.stream_failures.check_attempt(now)?;
        }
        if is_new && user.state.streams.len() >= MAX_STREAMS_PER_USER {
            let detail = format!("this user has {MAX_STREAMS_PER_USER} streams; delete one first");
            return Err(Problem::new(ProblemCode::TooManyStreams, detail));
        }
        let record_name = format_typing_record(self.stream_digest);
        let (snapshot, latest) = stream.map(|s| (s.snapshot, s.latest_decision)).unzip();
        let mut watch = Watch::resume(
            Verifier::new(profile.clone(), &user.model.models)?,
            snapshot.unwrap_or_default(),
            user.read_value(&record_name)?,
            &user.state.replay_log,
        )?;
        let mut latest = latest.unwrap_or_else(|| watch.reset().into());
        let (initial_state, mut trusted_samples) = (latest.state, Vec::new());
        if let Some(decision) = watch.handle_timeout(Instant::now()) {
            latest = decision.into();
        }
        // A call without events only reads the decision.
        if events.is_empty() {
            return Ok(latest);
        }
        for event in events {
            if let Some(basis) = event.get_key_basis() {
                watch.set_key_basis(basis);
            }
            let failures = &mut user.state.stream_failures;
            let decisions = match event.into_key_event() {
                Some(event) => watch.event(event)?,
                // An error would discard the failures that this call has counted.
                None if failures.get_delay(now) > 0 => continue,
                None => {
                    // Resetting just before each lock must not give unlimited attempts.
                    if latest.state == State::Unsure && latest.keys > 0 {
                        failures.record_failure(now, self.max_failure_count);
                    }
                    vec![watch.reset()]
                }
            };
            for decision in decisions {
                match decision.state {
                    state if state == latest.state => {}
                    State::Trusted => *failures = Default::default(),
                    State::Locked => failures.record_failure(now, self.max_failure_count),
                    State::Unsure => {}
                }
                latest = convert_decision(decision);
            }
            trusted_samples.extend(watch.take_trusted_sample());
        }
        if !trusted_samples.is_empty() {
            (self.plan).refresh_free_text(user, &profile, &trusted_samples, None)?;
        }
        let (snapshot, typing) = watch.suspend(&mut user.state.replay_log);
        user.write_value(&record_name, &typing, Some(RECENT_TYPING_LIFETIME));
        let (outcome, lifetime) = match latest.state {
            State::Trusted => ("trusted", IDLE_LIFETIME_SECONDS),
            State::Unsure => ("unsure", IDLE_LIFETIME_SECONDS),
            State::Locked => ("locked", LOCKED_LIFETIME_SECONDS),
        };
        let stream = StreamState {
            snapshot,
            latest_decision: latest.clone(),
            expires_at: now + lifetime,
        };
        user.state.streams.insert(self.stream_digest, stream);
        user.is_modified = true;
        user.audit_outcome = (is_new || latest.state != initial_state).then_some(outcome);
        Ok(latest)
    }
}

pub fn remove_stream(user: &mut User, stream_digest: i64) {
    user.state.streams.remove(&stream_digest);
    (user.records).remove_record(&format_typing_record(stream_digest));
}

/// A stream's history includes the user's other streams and samples.
fn convert_decision(mut decision: Decision) -> StreamDecision {
    if decision.reason == Some(Refusal::Loop) {
        decision.reason = Some(Refusal::Resubmitted);
    }
    decision.into()
}

fn format_typing_record(stream_digest: i64) -> String {
    format!("stream-{stream_digest:016x}")
}
