//! When the agent records, locks and enrols, and what needs the user's authentication.

use std::time::Duration;

use anyhow::Result;
use fed_access::{Decision, KeyboardName, State, Watch};
use fed_keystrokes::Direction;

use super::audit::{AuditEvent, AuthenticationMethod};
use super::enrolment::{EnrolmentSession, INACTIVITY_TIMEOUT};
use super::messages::{Action, Activity, Input, KeyInput, Phase, Request, SessionState, Status};
use super::recognizer::Recognizer;

/// How long the desktop may take to confirm a lock. The agent then watches again.
pub(super) const LOCK_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);
/// A later unlock does not authenticate a request, since an impostor may have left it behind.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How soon after an unlock the typing on a new keyboard must start.
const NEW_KEYBOARD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_UNKNOWN_KEYBOARD_COUNT: usize = 16;

/// An authentication that no enrolment has used yet.
#[derive(Clone, Copy)]
struct EnrolmentGrant {
    time: Duration,
    method: AuthenticationMethod,
    /// The user asked to enrol, as opposed to unlocking the screen.
    is_requested: bool,
}

/// Times are durations since the Unix epoch, by a clock that also runs during a suspend.
pub struct Agent {
    pub recognizer: Recognizer,
    is_observing: bool,
    enrolment_key_count: usize,
    is_paused: bool,
    is_capture_available: bool,
    activity: Activity,
    locked_session_id: Option<String>,
    /// The latest [`Action::Lock`].
    lock_id: u64,
    is_lock_pending: bool,
    /// When its command returned, if the desktop has not confirmed the lock.
    lock_request_time: Option<Duration>,
    pending_request: Option<(Request, Duration)>,
    grant: Option<EnrolmentGrant>,
    enrolment: Option<EnrolmentSession>,
    /// Only a keyboard that was used before an unlock can be enrolled after it.
    unknown_keyboards: Vec<KeyboardName>,
    last_decision: Option<Decision>,
    last_key_time: Duration,
    actions: Vec<Action>,
    events: Vec<AuditEvent>,
}

impl Agent {
    /// `is_observing` turns off the locks of takeovers and failures. The capture starts unavailable.
    pub fn new(
        recognizer: Recognizer,
        is_observing: bool,
        enrolment_key_count: usize,
        is_paused: bool,
        now: Duration,
    ) -> Self {
        Self {
            recognizer,
            is_observing,
            enrolment_key_count,
            is_paused,
            is_capture_available: false,
            activity: Activity::Active,
            locked_session_id: None,
            lock_id: 0,
            is_lock_pending: false,
            lock_request_time: None,
            pending_request: None,
            grant: None,
            enrolment: None,
            unknown_keyboards: Vec::new(),
            last_decision: None,
            last_key_time: now,
            actions: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Returns the events to log, and the actions to execute after them.
    pub fn handle_input(
        &mut self,
        input: Input,
        now: Duration,
    ) -> Result<(Vec<AuditEvent>, Vec<Action>)> {
        self.handle_timeouts(now);
        match input {
            Input::Key(key) if self.is_recording() => self.handle_key(key, now)?,
            Input::EventsLost => self.flush_events()?,
            Input::InvalidEvent if self.is_recording() => {
                let decision = self.recognizer.handle_invalid_event();
                self.handle_decisions(decision, None);
            }
            Input::Session(session) => self.handle_session(session, now)?,
            Input::Unlock => self.handle_unlock(now),
            Input::CaptureAvailable(is_available) => self.set_capture_available(is_available),
            // A locker that ends while the desktop's own is shown has not unlocked the screen.
            Input::LockerEnded { lock_id } if self.is_current_lock(lock_id) => {
                match self.activity {
                    Activity::Active => self.handle_unlock(now),
                    _ => self.is_lock_pending = false,
                }
            }
            Input::LockRequestSent { lock_id } if self.is_current_lock(lock_id) => {
                self.lock_request_time = Some(now);
            }
            Input::LockFailed { lock_id, reason } if self.is_current_lock(lock_id) => {
                self.handle_lock_failure(reason);
            }
            Input::Authorized(request) => {
                self.execute_request(request, AuthenticationMethod::Polkit, now);
            }
            Input::AuthenticateByLock(request) => {
                self.pending_request = Some((request, now));
                self.lock_screen();
            }
            Input::RequestCancelled => self.deny_request(),
            Input::Resume if self.is_paused => {
                self.is_paused = false;
                self.events.push(AuditEvent::Resumed);
                self.actions.push(Action::Save);
            }
            Input::Tick => self.recognizer.remove_expired_typing(now),
            _ => {}
        }
        let events = std::mem::take(&mut self.events);
        Ok((events, std::mem::take(&mut self.actions)))
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn get_idle_time(&self, now: Duration) -> Duration {
        now.abs_diff(self.last_key_time)
    }

    pub fn get_status(&self) -> Status {
        let profile = self.recognizer.get_profile();
        let typing = self.recognizer.get_typing();
        let enrolled_key_count = match &self.enrolment {
            Some(session) => Some(typing.count_keyboard_keys(session.keyboard.as_ref())),
            None => profile.is_none().then(|| typing.count_keys()),
        };
        Status {
            running: true,
            phase: self.get_phase(),
            observe: self.is_observing,
            enrolment_percent: enrolled_key_count
                .map(|count| (100 * count / self.enrolment_key_count).min(99)),
            unknown_keyboard: self.recognizer.get_unknown_keyboard().cloned(),
            trust: self.last_decision.map(|decision| decision.trust),
            model: profile.and_then(|p| p.model()).map(String::from),
            stored_key_count: typing.count_keys(),
            profile: None,
        }
    }

    pub fn get_phase(&self) -> Phase {
        let has_profile = self.recognizer.get_profile().is_some();
        match self.activity {
            _ if self.is_paused => Phase::Paused,
            Activity::Locked => Phase::Locked,
            _ if self.is_lock_pending => Phase::Locked,
            Activity::Inactive => Phase::Inactive,
            _ if !self.is_capture_available => Phase::Unavailable,
            _ if self.enrolment.is_some() => Phase::Enrolling,
            _ if has_profile => Phase::Watching,
            _ if self.grant.is_some() => Phase::Enrolling,
            _ => Phase::AwaitingAuthentication,
        }
    }

    fn is_recording(&self) -> bool {
        matches!(self.get_phase(), Phase::Enrolling | Phase::Watching)
    }

    fn is_current_lock(&self, lock_id: u64) -> bool {
        self.is_lock_pending && lock_id == self.lock_id
    }

    fn handle_timeouts(&mut self, now: Duration) {
        let has_elapsed = |start: Duration, timeout| now.abs_diff(start) > timeout;
        if has_elapsed(self.last_key_time, Watch::DEFAULT_TRUST_TIMEOUT) {
            let decision = self.recognizer.expire_trust();
            self.handle_decisions(decision, None);
        }
        if (self.pending_request).is_some_and(|(_, time)| has_elapsed(time, REQUEST_TIMEOUT)) {
            self.deny_request();
        }
        if (self.lock_request_time).is_some_and(|t| has_elapsed(t, LOCK_CONFIRMATION_TIMEOUT)) {
            self.handle_lock_failure(
                "the desktop did not confirm the lock; name a screen locker with --lock-command"
                    .into(),
            );
        }
        (self.grant).take_if(|grant| has_elapsed(grant.time, INACTIVITY_TIMEOUT));
        self.expire_enrolment(now, None);
    }

    fn expire_enrolment(&mut self, now: Duration, event_ms: Option<f64>) {
        let expired = self.enrolment.take_if(|s| s.has_expired(now, event_ms));
        (self.events).extend(expired.map(|_| AuditEvent::EnrolmentSuspended));
    }

    fn handle_key(&mut self, key: KeyInput, now: Duration) -> Result<()> {
        self.last_key_time = now;
        self.recognizer.record_basis(key.basis);
        self.expire_enrolment(now, Some(key.event.time_ms));
        if key.event.direction == Direction::Down {
            self.start_enrolment(&key, now);
            self.record_unknown_keyboard(key.keyboard.as_ref());
        }
        let session = self.enrolment.as_ref();
        if session.is_none_or(|s| s.is_watched || s.keyboard != key.keyboard) {
            let decisions = self.recognizer.score_key(&key)?;
            self.handle_decisions(decisions, key.keyboard.as_ref());
            self.recognizer.learn_trusted_typing(now)?;
        }
        self.continue_enrolment(&key, now);
        Ok(())
    }

    fn start_enrolment(&mut self, key: &KeyInput, now: Duration) {
        let keyboard = key.keyboard.as_ref();
        let is_enrolled = self.recognizer.is_enrolled(keyboard);
        // A request waits for the new keyboard. An unlock applies to the first one that is used.
        let Some(grant) = (self.grant).take_if(|grant| !(grant.is_requested && is_enrolled)) else {
            return;
        };
        let profile = self.recognizer.get_profile();
        let is_watched = profile.is_some() && !grant.is_requested;
        let follows_unlock = now.abs_diff(grant.time) <= NEW_KEYBOARD_TIMEOUT
            && keyboard.is_some_and(|name| self.unknown_keyboards.contains(name));
        if is_enrolled || (is_watched && !follows_unlock) {
            return;
        }
        if let Some(Err(error)) = profile.map(|profile| profile.check_adaptation(keyboard)) {
            let reason = error.to_string();
            return self.events.push(AuditEvent::EnrolmentFailed { reason });
        }
        let (keyboard, method) = (key.keyboard.clone(), grant.method);
        let session = EnrolmentSession::new(keyboard.clone(), is_watched, now, key.event.time_ms);
        self.enrolment = Some(session);
        (self.events).push(AuditEvent::EnrolmentStarted { keyboard, method });
    }

    fn continue_enrolment(&mut self, key: &KeyInput, now: Duration) {
        let keyboard = key.keyboard.as_ref();
        let session = self.enrolment.as_mut();
        let session = session.filter(|session| session.keyboard == key.keyboard);
        let Some(sample) = session.and_then(|session| session.push_event(key.event, now)) else {
            return;
        };
        self.recognizer.add_enrolment_sample(sample, keyboard, now);
        if self.recognizer.get_typing().count_keyboard_keys(keyboard) < self.enrolment_key_count {
            return;
        }
        match self.recognizer.enrol_keyboard(keyboard) {
            Ok(()) => {
                self.enrolment = None;
                let keyboard = keyboard.cloned();
                self.events.push(AuditEvent::Enrolled { keyboard });
                self.actions.push(Action::Save);
            }
            Err(error) => {
                let reason = format!("{error:#}");
                self.events.push(AuditEvent::EnrolmentFailed { reason });
            }
        }
    }

    fn record_unknown_keyboard(&mut self, keyboard: Option<&KeyboardName>) {
        let has_profile = self.recognizer.get_profile().is_some();
        if let Some(name) = keyboard
            && has_profile
            && !self.recognizer.is_enrolled(keyboard)
            && !self.unknown_keyboards.contains(name)
        {
            self.unknown_keyboards.insert(0, name.clone());
            self.unknown_keyboards.truncate(MAX_UNKNOWN_KEYBOARD_COUNT);
            let keyboard = name.clone();
            self.events.push(AuditEvent::UnknownKeyboard { keyboard });
        }
    }

    fn flush_events(&mut self) -> Result<()> {
        (self.enrolment.iter_mut()).for_each(EnrolmentSession::flush_events);
        let decisions = self.recognizer.flush_events()?;
        self.handle_decisions(decisions, None);
        Ok(())
    }

    fn handle_decisions(
        &mut self,
        decisions: impl IntoIterator<Item = Decision>,
        keyboard: Option<&KeyboardName>,
    ) {
        for decision in decisions {
            self.actions.push(Action::Report(decision));
            let Decision { state, trust, .. } = decision;
            let previous = self.last_decision.replace(decision);
            if previous.map_or(State::Unsure, |previous| previous.state) != state {
                self.events.push(AuditEvent::Decision { state, trust });
            }
            if state == State::Locked {
                return self.handle_takeover(decision, keyboard);
            }
        }
    }

    fn handle_takeover(&mut self, decision: Decision, keyboard: Option<&KeyboardName>) {
        self.events.push(AuditEvent::Takeover {
            keyboard: keyboard.cloned(),
            reason: decision.reason.map(|reason| reason.to_string()),
        });
        // The takeover may have begun at any point of this keyboard's enrolment.
        if let Some(session) = self.enrolment.take() {
            (self.recognizer).discard_keyboard_typing(session.keyboard.as_ref());
        }
        self.discard_recent_typing();
        if !self.is_observing {
            self.lock_screen();
        }
    }

    fn lock_screen(&mut self) {
        self.discard_recent_typing();
        if !self.is_lock_pending && self.activity != Activity::Locked {
            self.is_lock_pending = true;
            self.lock_id += 1;
            let lock_id = self.lock_id;
            self.actions.push(Action::Lock { lock_id });
        }
    }

    /// Ends what depended on the user's presence.
    fn discard_recent_typing(&mut self) {
        (self.grant, self.enrolment, self.last_decision) = (None, None, None);
        self.recognizer.reset_watch();
    }

    fn handle_lock_failure(&mut self, reason: String) {
        (self.is_lock_pending, self.lock_request_time) = (false, None);
        self.events.push(AuditEvent::LockFailed { reason });
        self.deny_request();
    }

    fn handle_session(&mut self, session: SessionState, now: Duration) -> Result<()> {
        self.activity = session.activity;
        match session.activity {
            Activity::Locked => {
                (self.is_lock_pending, self.lock_request_time) = (false, None);
                self.locked_session_id = Some(session.id);
                self.discard_recent_typing();
                self.actions.push(Action::Save);
            }
            Activity::Active if self.locked_session_id == Some(session.id) => {
                self.handle_unlock(now);
            }
            Activity::Active => {}
            // The test is not reset, or an impostor could clear it by switching consoles.
            Activity::Inactive => {
                (self.grant, self.enrolment) = (None, None);
                self.flush_events()?;
                self.actions.push(Action::Save);
            }
        }
        Ok(())
    }

    fn handle_unlock(&mut self, now: Duration) {
        (self.is_lock_pending, self.lock_request_time) = (false, None);
        (self.activity, self.locked_session_id) = (Activity::Active, None);
        self.discard_recent_typing();
        self.events.push(AuditEvent::Unlocked);
        let method = AuthenticationMethod::Unlock;
        self.grant = Some(EnrolmentGrant {
            time: now,
            method,
            is_requested: false,
        });
        if let Some((request, _)) = self.pending_request.take() {
            self.actions.push(Action::Reply { is_granted: true });
            self.execute_request(request, method, now);
        }
    }

    /// Otherwise ending the capture or the notification service would switch the agent off.
    fn set_capture_available(&mut self, is_available: bool) {
        if !is_available && self.is_recording() {
            self.events.push(AuditEvent::CaptureLost);
            if !self.is_observing {
                self.lock_screen();
            }
        }
        self.is_capture_available = is_available;
    }

    fn execute_request(&mut self, request: Request, method: AuthenticationMethod, now: Duration) {
        self.events.push(AuditEvent::Authorized { request, method });
        self.discard_recent_typing();
        match request {
            Request::Enroll => {
                self.grant = Some(EnrolmentGrant {
                    time: now,
                    method,
                    is_requested: true,
                });
            }
            Request::Pause => {
                self.is_paused = true;
                self.actions.push(Action::Save);
            }
            Request::Erase => self.actions.push(Action::Erase),
        }
    }

    fn deny_request(&mut self) {
        if let Some((request, _)) = self.pending_request.take() {
            self.events.push(AuditEvent::Denied { request });
            self.actions.push(Action::Reply { is_granted: false });
        }
    }
}
