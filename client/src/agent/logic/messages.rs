//! What enters and leaves the state machine.

use std::fmt;
use std::path::PathBuf;

use fed_access::{Decision, KeyboardName};
use fed_keystrokes::{KeyBasis, KeyEvent};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct KeyInput {
    pub event: KeyEvent,
    pub keyboard: Option<KeyboardName>,
    /// `None` if this event does not show it.
    pub basis: Option<KeyBasis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Active,
    Locked,
    /// Another user's session or none is in the foreground, or the machine is about to suspend.
    Inactive,
}

/// The user's login session. The default is for a system that has no session manager.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionState {
    pub id: String,
    pub activity: Activity,
    /// The terminal of a session on a text console.
    pub console: Option<PathBuf>,
}

impl SessionState {
    pub fn from_activity(activity: Activity) -> Self {
        Self {
            activity,
            ..Self::default()
        }
    }
}

/// What only the authenticated user may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Request {
    Enroll,
    Pause,
    Erase,
}

pub enum Input {
    Key(KeyInput),
    EventsLost,
    InvalidEvent,
    Session(SessionState),
    /// The source reports that the user has authenticated and the screen is unlocked.
    Unlock,
    /// Whether the capture works and the user can see that it does.
    CaptureAvailable(bool),
    /// The command of [`Action::Lock`] ran as a locker and has ended, so the user has unlocked it.
    LockerEnded {
        lock_id: u64,
    },
    /// That command returned at once: the desktop must confirm the lock.
    LockRequestSent {
        lock_id: u64,
    },
    LockFailed {
        lock_id: u64,
        reason: String,
    },
    /// polkit has authenticated the user.
    Authorized(Request),
    /// polkit cannot ask the user, so the screen is locked and its unlock authenticates.
    AuthenticateByLock(Request),
    /// The requester of [`Input::AuthenticateByLock`] has disconnected.
    RequestCancelled,
    Resume,
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Lock {
        lock_id: u64,
    },
    Report(Decision),
    /// The answer to [`Input::AuthenticateByLock`].
    Reply {
        is_granted: bool,
    },
    Save,
    Erase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Stopped,
    AwaitingAuthentication,
    Enrolling,
    Watching,
    Locked,
    Inactive,
    /// The capture or its indicator has failed.
    Unavailable,
    Paused,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub phase: Phase,
    pub observe: bool,
    /// The progress of the first enrolment or of a new keyboard's, in percent.
    pub enrolment_percent: Option<usize>,
    /// The keyboard in use, if the profile has no templates of it.
    pub unknown_keyboard: Option<KeyboardName>,
    pub trust: Option<f32>,
    pub model: Option<String>,
    pub stored_key_count: usize,
    pub profile: Option<PathBuf>,
}

/// The text of the indicator. Progress is rounded, so that a notification changes rarely.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let percent = self.enrolment_percent.unwrap_or(0) / 10 * 10;
        let command = "run: fed-client agent";
        match (self.phase, &self.unknown_keyboard) {
            (Phase::Stopped, _) => write!(f, "Not running"),
            (Phase::AwaitingAuthentication, _) => write!(
                f,
                "Enrolment is {percent}% done; to continue, {command} enroll"
            ),
            (Phase::Enrolling, _) => write!(f, "Recording your typing: enrolment {percent}% done"),
            (Phase::Watching, None) => write!(f, "Recording your typing, to detect a takeover"),
            (Phase::Watching, Some(_)) => write!(
                f,
                "Recording your typing; to enrol this keyboard, {command} enroll"
            ),
            (Phase::Locked, _) => write!(f, "Not recording: the screen is locked"),
            (Phase::Inactive, _) => write!(f, "Not recording: your session is not active"),
            (Phase::Unavailable, _) => write!(
                f,
                "Not recording: the capture or its notification has failed; see the log"
            ),
            (Phase::Paused, _) => write!(f, "Paused; to protect this session, {command} resume"),
        }
    }
}
