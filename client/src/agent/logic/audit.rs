//! The events of the system log. None has a field for a key or a time.

use std::fmt;

use fed_access::{KeyboardName, State};
use serde::Serialize;
use serde_json::Value;

use super::messages::Request;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AuthenticationMethod {
    Polkit,
    Unlock,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum AuditEvent {
    Started {
        model: Option<String>,
    },
    /// The state of the continuous authentication has changed.
    Decision {
        state: State,
        trust: f32,
    },
    Takeover {
        keyboard: Option<KeyboardName>,
        reason: Option<String>,
    },
    LockFailed {
        reason: String,
    },
    Unlocked,
    CaptureLost,
    UnknownKeyboard {
        keyboard: KeyboardName,
    },
    EnrolmentStarted {
        keyboard: Option<KeyboardName>,
        method: AuthenticationMethod,
    },
    EnrolmentSuspended,
    EnrolmentFailed {
        reason: String,
    },
    Enrolled {
        keyboard: Option<KeyboardName>,
    },
    Authorized {
        request: Request,
        method: AuthenticationMethod,
    },
    Denied {
        request: Request,
    },
    Resumed,
    ProfileRestored {
        reason: String,
    },
    /// The fields of a [`fed_access::Migration`].
    Migration {
        version: u64,
        model: String,
        #[serde(flatten)]
        result: Value,
    },
}

impl AuditEvent {
    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::Takeover { .. }
                | Self::LockFailed { .. }
                | Self::CaptureLost
                | Self::EnrolmentFailed { .. }
                | Self::Denied { .. }
                | Self::ProfileRestored { .. }
        )
    }
}

impl fmt::Display for AuditEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let describe_keyboard = |keyboard: &Option<KeyboardName>| match keyboard {
            Some(name) => format!("keyboard {:?}", name.to_string()),
            None => "the unnamed keyboard".into(),
        };
        f.write_str(&match self {
            Self::Started { .. } => "the agent has started, and records your typing".into(),
            Self::Decision { state, trust } => {
                format!("the state is {state:?}, with trust {trust}").to_lowercase()
            }
            Self::Takeover { keyboard, .. } => format!(
                "the typing on {} does not match the profile",
                describe_keyboard(keyboard)
            ),
            Self::LockFailed { reason } => format!("the screen was not locked: {reason}"),
            Self::Unlocked => "the screen was unlocked".into(),
            Self::CaptureLost => "the capture or its notification has failed".into(),
            Self::UnknownKeyboard { keyboard } => format!(
                "the profile has no templates of {}; using those that it has",
                describe_keyboard(&Some(keyboard.clone()))
            ),
            Self::EnrolmentStarted { keyboard, method } => format!(
                "enrolling {}, authenticated by {method}",
                describe_keyboard(keyboard)
            ),
            Self::EnrolmentSuspended => {
                "enrolment is suspended until an unlock or `fed-client agent enroll`".into()
            }
            Self::EnrolmentFailed { reason } => format!("enrolment failed: {reason}"),
            Self::Enrolled { keyboard } => format!("enrolled {}", describe_keyboard(keyboard)),
            Self::Authorized { request, method } => {
                format!("the {request} request was authenticated by {method}")
            }
            Self::Denied { request } => format!("the {request} request was not authenticated"),
            Self::Resumed => "recording has resumed".into(),
            Self::ProfileRestored { reason } => format!("the profile was restored: {reason}"),
            Self::Migration {
                version, result, ..
            } => format!("migration to model version {version}: {result}"),
        })
    }
}
