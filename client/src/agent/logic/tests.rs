//! The state machine on a virtual clock, with synthetic users and the pretrained model.

use std::sync::LazyLock;
use std::time::Duration;

use fed_access::{Models, Profile, RetainedTyping, State};
use fed_keystrokes::{Direction, KeyEvent, Sample, Synthetic, User};
use fed_model::Model;

use super::messages::Phase;
use super::state_machine::{LOCK_CONFIRMATION_TIMEOUT, REQUEST_TIMEOUT};
use super::{
    Action, Activity, Agent, AuditEvent, Input, KeyInput, Recognizer, Request, SessionState,
};

const GENUINE: usize = 0;
const IMPOSTOR: usize = 1;
const ENROLMENT_KEY_COUNT: usize = 300;
const SECOND: Duration = Duration::from_secs(1);

static MODEL: LazyLock<Model> = LazyLock::new(|| Model::load_pretrained().unwrap());
static USERS: LazyLock<Vec<User>> = LazyLock::new(|| {
    let corpus = Synthetic {
        users: 2,
        samples_per_user: 40..=40,
        ..Synthetic::default()
    };
    corpus.generate().users
});
/// Enrolled on the last 15 samples, which no test types.
static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    let (samples, keyboard) = (&USERS[GENUINE].samples[25..], "laptop".parse().unwrap());
    let enrolled = Profile::enrol_on_keyboard(samples, Some(&keyboard), &create_models());
    enrolled.unwrap().0
});

fn create_models() -> Models {
    Models::only(MODEL.clone()).unwrap()
}

struct Harness {
    agent: Agent,
    now: Duration,
    next_sample_indices: [usize; 2],
    events: Vec<AuditEvent>,
    actions: Vec<Action>,
}

impl Harness {
    fn new(profile: Option<&Profile>, is_observing: bool) -> Self {
        let (typing, now) = (RetainedTyping::default(), Duration::from_secs(1 << 30));
        let recognizer = Recognizer::new(profile.cloned(), typing, create_models()).unwrap();
        let mut harness = Self {
            agent: Agent::new(recognizer, is_observing, ENROLMENT_KEY_COUNT, false, now),
            now,
            next_sample_indices: [0; 2],
            events: Vec::new(),
            actions: Vec::new(),
        };
        harness.send_input(Input::CaptureAvailable(true));
        harness
    }

    fn create_enrolled() -> Self {
        Self::new(Some(&PROFILE), false)
    }

    fn send_input(&mut self, input: Input) {
        let (events, actions) = self.agent.handle_input(input, self.now).unwrap();
        self.events.extend(events);
        self.actions.extend(actions);
    }

    fn set_session(&mut self, id: &str, activity: Activity) {
        self.send_input(Input::Session(SessionState {
            id: id.into(),
            ..SessionState::from_activity(activity)
        }));
    }

    fn advance_clock(&mut self, duration: Duration) {
        self.now += duration;
        self.send_input(Input::Tick);
    }

    /// Each sample has 100 keys.
    fn type_samples(&mut self, user: usize, keyboard: &str, sample_count: usize) {
        let start = self.next_sample_indices[user];
        self.next_sample_indices[user] += sample_count;
        let samples = &USERS[user].samples[start..start + sample_count];
        for event in create_events(samples, self.now.as_secs_f64() * 1e3) {
            self.now = Duration::from_secs_f64(event.time_ms / 1e3);
            let (keyboard, basis) = (keyboard.parse().ok(), None);
            self.send_input(Input::Key(KeyInput {
                event,
                keyboard,
                basis,
            }));
        }
    }

    fn count_locks(&self) -> usize {
        let actions = self.actions.iter();
        actions.filter(|a| matches!(a, Action::Lock { .. })).count()
    }

    fn count_stored_keys(&self) -> usize {
        self.agent.get_status().stored_key_count
    }

    fn has_keyboard(&self, name: &str) -> bool {
        let profile = self.agent.recognizer.get_profile();
        profile.is_some_and(|profile| profile.has_keyboard(&name.parse().unwrap()))
    }

    fn serialize_profile(&self) -> String {
        serde_json::to_string(&self.agent.recognizer.get_profile()).unwrap()
    }

    fn get_latest_state(&self) -> Option<State> {
        self.actions.iter().rev().find_map(|action| match action {
            Action::Report(decision) => Some(decision.state),
            _ => None,
        })
    }
}

fn create_events(samples: &[Sample], mut time_ms: f64) -> Vec<KeyEvent> {
    let mut events = Vec::new();
    for press in samples.iter().flat_map(|sample| &sample.presses) {
        time_ms += press.flight.map_or(2000.0, |ms| ms.get().into());
        let up_ms = time_ms + press.hold.map_or(80.0, |ms| ms.get().into());
        let pairs = [(Direction::Down, time_ms), (Direction::Up, up_ms)];
        let key = press.key;
        events.extend(pairs.map(|(direction, time_ms)| KeyEvent {
            key,
            direction,
            time_ms,
        }));
    }
    events.sort_by(|a, b| a.time_ms.total_cmp(&b.time_ms));
    events
}

#[test]
fn the_first_enrolment_needs_authentication_and_then_detects_a_takeover() {
    let mut harness = Harness::new(None, false);
    harness.type_samples(IMPOSTOR, "laptop", 6);
    assert_eq!(harness.agent.get_phase(), Phase::AwaitingAuthentication);
    assert_eq!(harness.count_stored_keys(), 0);

    harness.send_input(Input::Authorized(Request::Enroll));
    harness.type_samples(GENUINE, "laptop", 2);
    let percent = harness.agent.get_status().enrolment_percent.unwrap();
    assert!((1..50).contains(&percent), "{percent}");
    harness.type_samples(GENUINE, "laptop", 5);
    assert!(harness.has_keyboard("laptop"));
    assert_eq!(harness.count_locks(), 0);
    harness.type_samples(IMPOSTOR, "laptop", 4);
    assert_eq!(harness.count_locks(), 1);
}

#[test]
fn enrolment_stops_when_the_user_may_have_left_and_ignores_other_keyboards() {
    let mut harness = Harness::new(None, false);
    harness.send_input(Input::Unlock);
    harness.type_samples(GENUINE, "laptop", 2);
    let stored_key_count = harness.count_stored_keys();
    harness.type_samples(IMPOSTOR, "usb", 3);
    harness.advance_clock(Duration::from_mins(6));
    harness.type_samples(IMPOSTOR, "laptop", 6);
    assert_eq!(harness.count_stored_keys(), stored_key_count);
    assert_eq!(harness.agent.get_phase(), Phase::AwaitingAuthentication);

    harness.send_input(Input::Unlock);
    harness.type_samples(GENUINE, "laptop", 2);
    assert!(harness.count_stored_keys() > stored_key_count);
}

#[test]
fn only_trusted_typing_well_before_a_lock_is_learned() {
    let mut harness = Harness::create_enrolled();
    let initial_profile = harness.serialize_profile();
    harness.type_samples(GENUINE, "laptop", 2);
    harness.type_samples(IMPOSTOR, "laptop", 4);
    assert_eq!(harness.agent.get_phase(), Phase::Locked);
    harness.send_input(Input::LockerEnded { lock_id: 1 });
    harness.type_samples(GENUINE, "laptop", 2);
    assert_eq!(harness.get_latest_state(), Some(State::Trusted));
    assert_eq!(harness.count_stored_keys(), 0);
    assert!(harness.serialize_profile() == initial_profile);

    harness.type_samples(GENUINE, "laptop", 3);
    assert!(harness.count_stored_keys() > 0);
    assert!(harness.serialize_profile() != initial_profile);
    assert_eq!(harness.count_locks(), 1);
}

#[test]
fn no_key_is_handled_while_locked_inactive_paused_or_invisible() {
    let inputs = [
        Input::Session(SessionState::from_activity(Activity::Locked)),
        Input::Session(SessionState::from_activity(Activity::Inactive)),
        Input::Authorized(Request::Pause),
        Input::CaptureAvailable(false),
    ];
    for input in inputs {
        let mut harness = Harness::new(Some(&PROFILE), true);
        harness.send_input(input);
        harness.type_samples(GENUINE, "laptop", 4);
        assert_eq!(harness.get_latest_state(), None);
    }
}

#[test]
fn observing_logs_each_takeover_and_never_locks() {
    let mut harness = Harness::new(Some(&PROFILE), true);
    harness.type_samples(IMPOSTOR, "laptop", 3);
    harness.send_input(Input::CaptureAvailable(false));
    let events = harness.events.iter();
    let takeovers = events.filter(|e| matches!(e, AuditEvent::Takeover { .. }));
    assert!(takeovers.count() >= 2);
    assert_eq!((harness.count_locks(), harness.count_stored_keys()), (0, 0));
}

#[test]
fn an_unknown_keyboard_is_watched_and_enrolled_only_after_authentication() {
    let mut harness = Harness::create_enrolled();
    // An unlock does not enrol a keyboard that appears after it.
    harness.send_input(Input::Unlock);
    harness.type_samples(GENUINE, "desk", 6);
    assert_eq!(harness.get_latest_state(), Some(State::Trusted));
    assert!(!harness.has_keyboard("desk") && harness.count_stored_keys() == 0);

    harness.send_input(Input::Unlock);
    harness.type_samples(GENUINE, "desk", 6);
    assert!(harness.has_keyboard("desk"));
}

#[test]
fn an_impostor_who_follows_an_unlock_cannot_enrol_their_keyboard() {
    let mut harness = Harness::create_enrolled();
    for expected_lock_count in 1..=3 {
        harness.type_samples(IMPOSTOR, "usb", 5);
        assert_eq!(harness.count_locks(), expected_lock_count);
        harness.send_input(Input::Unlock);
    }
    assert!(!harness.has_keyboard("usb") && harness.count_stored_keys() == 0);
}

#[test]
fn a_requested_enrolment_accepts_a_keyboard_on_which_the_user_types_differently() {
    let mut harness = Harness::create_enrolled();
    harness.send_input(Input::Authorized(Request::Enroll));
    harness.type_samples(GENUINE, "laptop", 1);
    harness.type_samples(IMPOSTOR, "desk", 6);
    assert!(harness.has_keyboard("desk"));
    assert_eq!(harness.count_locks(), 0);
}

#[test]
fn switching_sessions_neither_resets_the_test_nor_authenticates() {
    let mut harness = Harness::create_enrolled();
    for event in create_events(&USERS[IMPOSTOR].samples[..3], 0.0) {
        let (keyboard, basis) = (None, None);
        let decision_count = harness.actions.len();
        harness.send_input(Input::Key(KeyInput {
            event,
            keyboard,
            basis,
        }));
        if harness.actions.len() > decision_count && event.direction == Direction::Up {
            harness.set_session("2", Activity::Inactive);
            harness.set_session("2", Activity::Active);
        }
    }
    assert_eq!(harness.count_locks(), 1);

    harness.set_session("2", Activity::Locked);
    harness.set_session("5", Activity::Active);
    assert!(!harness.events.contains(&AuditEvent::Unlocked));
    harness.set_session("2", Activity::Active);
    assert!(harness.events.contains(&AuditEvent::Unlocked));
}

#[test]
fn a_request_without_polkit_needs_a_prompt_unlock() {
    let denials: [fn(&mut Harness); 4] = [
        |harness| harness.advance_clock(REQUEST_TIMEOUT + SECOND),
        |harness| harness.send_input(Input::RequestCancelled),
        |harness| {
            harness.send_input(Input::LockFailed {
                lock_id: 1,
                reason: "".into(),
            })
        },
        |harness| {
            harness.send_input(Input::LockRequestSent { lock_id: 1 });
            harness.advance_clock(LOCK_CONFIRMATION_TIMEOUT + SECOND);
        },
    ];
    for deny_request in denials {
        let mut harness = Harness::create_enrolled();
        harness.send_input(Input::AuthenticateByLock(Request::Erase));
        deny_request(&mut harness);
        harness.send_input(Input::Unlock);
        assert!(
            harness
                .actions
                .contains(&Action::Reply { is_granted: false })
        );
        assert!(!harness.actions.contains(&Action::Erase));
    }

    let mut harness = Harness::create_enrolled();
    harness.send_input(Input::AuthenticateByLock(Request::Pause));
    assert_eq!(harness.agent.get_phase(), Phase::Locked);
    harness.send_input(Input::LockerEnded { lock_id: 1 });
    assert_eq!(harness.agent.get_phase(), Phase::Paused);
    harness.send_input(Input::Resume);
    assert_eq!(harness.agent.get_phase(), Phase::Watching);
}

#[test]
fn a_lost_capture_locks_once_and_an_unconfirmed_lock_does_not_end_the_watch() {
    let mut harness = Harness::create_enrolled();
    harness.send_input(Input::CaptureAvailable(false));
    harness.send_input(Input::LockRequestSent { lock_id: 1 });
    harness.advance_clock(LOCK_CONFIRMATION_TIMEOUT + SECOND);
    harness.send_input(Input::CaptureAvailable(false));
    assert_eq!(harness.count_locks(), 1);

    harness.send_input(Input::CaptureAvailable(true));
    harness.type_samples(IMPOSTOR, "laptop", 3);
    assert_eq!(harness.count_locks(), 2);
    // The end of an earlier locker does not unlock this one.
    harness.send_input(Input::LockerEnded { lock_id: 1 });
    assert!(!harness.events.contains(&AuditEvent::Unlocked));
}

#[test]
fn trust_expires_across_a_suspend_and_stored_typing_at_its_age_limit() {
    let mut harness = Harness::create_enrolled();
    harness.type_samples(GENUINE, "laptop", 4);
    assert_eq!(harness.get_latest_state(), Some(State::Trusted));
    harness.advance_clock(Duration::from_hours(8));
    assert_eq!(harness.get_latest_state(), Some(State::Unsure));
    assert!(harness.count_stored_keys() > 0);
    harness.advance_clock(Duration::from_hours(60 * 24));
    assert_eq!(harness.count_stored_keys(), 0);
}
