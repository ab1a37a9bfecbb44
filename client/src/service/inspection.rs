//! Describes and deletes what is stored about a user.

use serde::Serialize;
use utoipa::ToSchema;

use super::engine::Service;
use super::problem::Problem;
use super::store::{UserKey, UserQuery};
use super::stream::remove_stream;
use super::user::{EnrolmentProgress, ProfileName, RETAINED_TYPING_RECORD, User};

#[derive(Serialize, ToSchema)]
pub struct UserReply {
    /// Of the profile that is enrolled; `text` if both are or neither is.
    #[serde(flatten)]
    progress: EnrolmentProgress,
    #[schema(required)]
    text: Option<ProfileReply>,
    #[schema(required)]
    password: Option<ProfileReply>,
    /// The digest of the model of the free-text profile.
    #[schema(required)]
    model: Option<String>,
    /// The user's name in the audit log.
    audit_id: String,
    /// Consecutive failed verifications.
    failures: u32,
    /// Seconds until the next verification is allowed.
    retry_after: u64,
    /// Streams that have not expired.
    streams: usize,
    /// Keys that are retained for a federation.
    retained_keys: usize,
}

#[derive(Serialize, ToSchema)]
struct ProfileReply {
    #[serde(flatten)]
    progress: EnrolmentProgress,
    /// Whether the profile is of a fixed phrase.
    phrase: bool,
    /// How many accepted samples have refreshed the profile.
    refreshes: u64,
}

impl Service {
    pub(super) async fn describe_user(&self, user_key: &UserKey) -> Result<UserReply, Problem> {
        let query = UserQuery::from_names([RETAINED_TYPING_RECORD]);
        self.update_user("inspection", user_key, &query, build_reply)
            .await
    }

    pub(super) async fn delete_profile(
        &self,
        user_key: &UserKey,
        name: ProfileName,
    ) -> Result<(), Problem> {
        let operation = move |user: &mut User| {
            user.check_existence()?;
            user.state.profiles.remove(&name);
            user.records.remove_record(name.get_profile_record());
            user.records.remove_record(name.get_pending_record());
            if name == ProfileName::Text {
                user.records.model_digest.clear();
                user.records.remove_record(RETAINED_TYPING_RECORD);
                for stream_digest in Vec::from_iter(user.state.streams.keys().copied()) {
                    remove_stream(user, stream_digest);
                }
            }
            (user.is_modified, user.audit_outcome) = (true, Some("deleted"));
            Ok(())
        };
        self.update_user(
            "profile_deletion",
            user_key,
            &UserQuery::default(),
            operation,
        )
        .await
    }

    /// Succeeds for an unknown user too, so that a deletion can be repeated.
    pub async fn delete_user(&self, user_id: &str) -> anyhow::Result<()> {
        let user_key = self.store.compute_user_key(user_id);
        let records = self
            .store
            .load_user(&user_key, &UserQuery::default())
            .await?;
        // A record that is corrupt must not prevent its deletion.
        let user = User::open(records, self.registry.get_current());
        if self.store.delete_user(&user_key).await? {
            let audit_id = user.map_or("unknown".into(), |user| user.state.audit_id);
            self.write_audit_entry("deletion", &audit_id, "deleted");
        }
        Ok(())
    }
}

fn build_reply(user: &mut User) -> Result<UserReply, Problem> {
    user.check_existence()?;
    let (state, now) = (&user.state, user.records.timestamp);
    let describe_profile = |name| {
        state.profiles.get(&name).map(|profile| ProfileReply {
            progress: profile.progress,
            phrase: profile.is_phrase,
            refreshes: profile.refresh_count,
        })
    };
    let progresses = state.profiles.values().map(|profile| profile.progress);
    let progress = progresses.min_by_key(|progress| !progress.enrolled);
    Ok(UserReply {
        progress: progress.unwrap_or(EnrolmentProgress {
            keys_needed: fed_access::Profile::FEWEST_KEYS,
            ..EnrolmentProgress::default()
        }),
        text: describe_profile(ProfileName::Text),
        password: describe_profile(ProfileName::Password),
        model: Some(user.records.model_digest.clone()).filter(|digest| !digest.is_empty()),
        audit_id: state.audit_id.clone(),
        failures: state.verification_failures.count_failures(now),
        retry_after: state.verification_failures.get_delay(now),
        streams: state.streams.len(),
        retained_keys: user.read_retained_typing()?.count_keys(),
    })
}
