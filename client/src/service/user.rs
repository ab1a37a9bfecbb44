//! One user's decrypted state, during one call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fed_access::{Decision, Profile, Recording, ReplayLog, RetainedTyping, State, WatchSnapshot};
use fed_storage::BinaryFormat;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::attempts::FailureCounter;
use super::models::LoadedModel;
use super::problem::{Problem, ProblemCode};
use super::store::UserRecords;

const FORMAT: BinaryFormat = BinaryFormat::new(1);
/// Exists only in a service that is a client of a federation.
pub const RETAINED_TYPING_RECORD: &str = "retained-typing";

/// Events with a `code` belong to a user's `text` profile, and those with an `index` to `password`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProfileName {
    Text,
    Password,
}

impl ProfileName {
    pub fn from_recording(recording: &Recording) -> Self {
        match recording.is_indexed() {
            true => Self::Password,
            false => Self::Text,
        }
    }

    pub fn get_profile_record(self) -> &'static str {
        match self {
            Self::Text => "text-profile",
            Self::Password => "password-profile",
        }
    }

    /// The samples of an enrolment that is incomplete.
    pub fn get_pending_record(self) -> &'static str {
        match self {
            Self::Text => "text-pending",
            Self::Password => "password-pending",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct EnrolmentProgress {
    /// Whether the profile can verify.
    pub enrolled: bool,
    /// The usable keys that were enrolled so far.
    pub keys: usize,
    /// How many more keys are needed. It is 0 once `enrolled` is true.
    pub keys_needed: usize,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProfileState {
    pub progress: EnrolmentProgress,
    pub is_phrase: bool,
    pub refresh_count: u64,
    /// When the samples of an incomplete enrolment expire.
    pub expires_at: Option<u64>,
}

/// A decision of `fed-client watch`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct StreamDecision {
    /// The presses of the stream up to this decision.
    pub keys: u64,
    /// From 0, which locks, to 1.
    pub trust: f32,
    /// `trusted`, `unsure` or `locked`.
    #[schema(value_type = String, pattern = "^(trusted|unsure|locked)$")]
    pub state: State,
    /// Why the latest typing was not scored, if it was not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl From<Decision> for StreamDecision {
    fn from(decision: Decision) -> Self {
        Self {
            keys: decision.keys,
            trust: decision.trust,
            state: decision.state,
            reason: decision.reason.map(|reason| reason.to_string()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct StreamState {
    pub snapshot: WatchSnapshot,
    pub latest_decision: StreamDecision,
    pub expires_at: u64,
}

/// It has no keys. Timestamps are Unix seconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserState {
    /// Random, so that nothing links the audit log to a user who was deleted.
    pub audit_id: String,
    pub profiles: BTreeMap<ProfileName, ProfileState>,
    pub verification_failures: FailureCounter,
    /// Separate, so that a trusted stream does not clear an impostor's failed verifications.
    pub stream_failures: FailureCounter,
    pub replay_log: ReplayLog,
    /// By the digest of the stream's id.
    pub streams: BTreeMap<i64, StreamState>,
}

pub struct User {
    pub records: UserRecords,
    pub state: UserState,
    /// The model of the free-text profile, or else of new profiles.
    pub model: Arc<LoadedModel>,
    /// Unless it is set, nothing is committed.
    pub is_modified: bool,
    /// If it is set, the call is written to the audit log.
    pub audit_outcome: Option<&'static str>,
}

impl User {
    /// Decrypts the state, without the streams and the incomplete enrolments that have expired.
    pub fn open(records: UserRecords, model: Arc<LoadedModel>) -> Result<Self> {
        let mut user = Self {
            records,
            state: UserState::default(),
            model,
            is_modified: false,
            audit_outcome: None,
        };
        user.state = user.read_value(UserRecords::STATE)?;
        let (state, now) = (&mut user.state, user.records.timestamp);
        if state.audit_id.is_empty() {
            state.audit_id = format!("{:032x}", rand::random::<u128>());
        }
        state.streams.retain(|_, stream| stream.expires_at > now);
        (state.profiles).retain(|_, profile| profile.expires_at.is_none_or(|at| at > now));
        Ok(user)
    }

    /// The records to commit, if the user was modified.
    pub fn into_changes(mut self) -> Option<UserRecords> {
        self.is_modified.then(|| {
            let state = FORMAT.encode(&self.state);
            self.records.write_record(UserRecords::STATE, &state, None);
            self.records
        })
    }

    pub fn check_existence(&self) -> Result<(), Problem> {
        let detail = "no user has this id; an enrolment creates one";
        let is_known = self.records.exists().then_some(());
        is_known.ok_or_else(|| Problem::new(ProblemCode::UnknownUser, detail))
    }

    /// The default if the record does not exist.
    pub fn read_value<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let bytes = self.records.read_record(name)?;
        let value = bytes.map_or_else(|| Ok(T::default()), |bytes| FORMAT.decode(&bytes));
        value.with_context(|| format!("cannot read a user's record {name}"))
    }

    pub fn write_value(&mut self, name: &str, value: &impl Serialize, lifetime: Option<Duration>) {
        (self.records).write_record(name, &FORMAT.encode(value), lifetime);
    }

    pub fn read_profile(&self, name: ProfileName) -> Result<Option<Profile>> {
        let bytes = self.records.read_record(name.get_profile_record())?;
        let profile = bytes.map(|bytes| Profile::from_bytes(&bytes)).transpose();
        profile.context("cannot read a user's profile")
    }

    pub fn require_profile(&self, name: ProfileName) -> Result<Profile, Problem> {
        self.check_existence()?;
        self.read_profile(name)?.ok_or_else(|| {
            let profile = match name {
                ProfileName::Text => "text profile, for events with a code,",
                ProfileName::Password => "password profile, for events with an index,",
            };
            let detail = match self.state.profiles.get(&name) {
                Some(state) => format!("needs {} more keys", state.progress.keys_needed),
                None => "has no enrolment".into(),
            };
            let detail = format!("this user's {profile} {detail}");
            Problem::new(ProblemCode::NotEnrolled, detail)
        })
    }

    pub fn write_profile(&mut self, name: ProfileName, profile: &Profile) {
        if name == ProfileName::Text {
            self.records.model_digest = profile.model().unwrap_or_default().into();
        }
        (self.records).write_record(name.get_profile_record(), &profile.to_bytes(), None);
    }

    pub fn read_retained_typing(&self) -> Result<RetainedTyping> {
        let bytes = self.records.read_record(RETAINED_TYPING_RECORD)?;
        let typing = bytes.map(|bytes| RetainedTyping::from_bytes(&bytes));
        let typing = typing.transpose().context("cannot read retained typing")?;
        Ok(typing.unwrap_or_default())
    }

    pub fn write_retained_typing(&mut self, typing: &RetainedTyping, max_age: Duration) {
        match typing.count_keys() {
            0 => self.records.remove_record(RETAINED_TYPING_RECORD),
            _ => (self.records).write_record(
                RETAINED_TYPING_RECORD,
                &typing.to_bytes(),
                Some(max_age),
            ),
        }
    }
}
