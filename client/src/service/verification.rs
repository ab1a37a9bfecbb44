//! Verifies one sample, at most once.

use fed_access::{Far, Recording, Refusal, Verdict, Verifier};
use serde::Serialize;
use utoipa::ToSchema;

use super::engine::Service;
use super::problem::Problem;
use super::store::{UserKey, UserQuery};
use super::user::{ProfileName, User};

/// A rejection's score is one of a few integers, so that an impostor cannot hill-climb on it.
const MIN_REJECTED_SCORE: f32 = -2.0;

#[derive(Serialize, ToSchema)]
pub struct VerificationReply {
    accepted: bool,
    /// The default threshold is 0. A rejection's score is rounded down to an integer of at least
    /// -2, and a sample that was not scored has -1000.
    score: f32,
    /// Why the sample was rejected, or null if it was accepted.
    #[schema(required)]
    reason: Option<String>,
}

impl From<Verdict> for VerificationReply {
    fn from(verdict: Verdict) -> Self {
        let (score, reason) = match verdict.score {
            Ok(score) if verdict.accepted => (score, None),
            Ok(score) => (
                score.floor().max(MIN_REJECTED_SCORE),
                Some("the typing does not match the profile".into()),
            ),
            Err(refusal) => (Verdict::NO_SCORE, Some(refusal.to_string())),
        };
        Self {
            accepted: verdict.accepted,
            score,
            reason,
        }
    }
}

impl Service {
    pub(super) async fn verify_user(
        &self,
        user_key: &UserKey,
        recording: &Recording,
        far: Far,
    ) -> Result<VerificationReply, Problem> {
        let (name, sample) = (
            ProfileName::from_recording(recording),
            recording.to_sample(),
        );
        let (key_basis, plan) = (recording.get_key_basis(), self.plan_refresh());
        let sample_digest = self.compute_sample_digest(user_key, &sample);
        let mut record_names = vec![name.get_profile_record().into()];
        record_names.extend(plan.get_record_name(name));
        let query = UserQuery {
            record_names,
            sample_digest: Some(sample_digest),
        };
        let max_failure_count = self.settings.max_failure_count;
        let operation = move |user: &mut User| {
            let now = user.records.timestamp;
            user.state.verification_failures.check_attempt(now)?;
            let verifier = Verifier::new(user.require_profile(name)?, &user.model.models)?;
            let sample = verifier.convert_keys(&sample, key_basis);
            let verdict = if user.records.has_sample || user.state.replay_log.has_match(&sample) {
                Verdict::from_refusal(Refusal::Resubmitted)
            } else {
                verifier.verify(&sample, far)?
            };
            if verdict.accepted {
                user.state.verification_failures = Default::default();
                user.state.replay_log.insert(&sample);
                user.records.insert_sample_digest(sample_digest);
            } else {
                (user.state.verification_failures).record_failure(now, max_failure_count);
            }
            plan.apply_verdict(user, (name, verifier.get_profile()), (sample, &verdict))?;
            user.is_modified = true;
            user.audit_outcome = Some(match verdict.score {
                _ if verdict.accepted => "accepted",
                Ok(_) => "rejected",
                Err(Refusal::Replay | Refusal::Resubmitted | Refusal::Loop) => "replayed",
                Err(_) => "unscored",
            });
            Ok(verdict.into())
        };
        self.update_user("verification", user_key, &query, operation)
            .await
    }
}
