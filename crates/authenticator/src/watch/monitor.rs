//! Pairs key events, scores the sliding window, and expires trust.

pub(super) mod snapshot;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fed_keystrokes::{KeyBasis, KeyEvent, LayoutConverter, Pairer, Press, Sample};
use serde::Serialize;

use super::cusum::{CusumTest, Evidence, State};
use super::evidence::{compute_evidence, select_parameters};
use super::trusted_typing::TrustedTyping;
use super::window::{STEP_LENGTH, Window};
use crate::replay::ReplayDetector;
use crate::{Flaw, Profile, Refusal, Result, Verifier};

/// How many of the latest presses [`Watch::find_frequent_quality_failure`] inspects.
const INSPECTED_PRESS_COUNT: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Decision {
    /// The number of presses so far. A reset does not clear it.
    pub keys: u64,
    /// From 0, which locks, to 1.
    pub trust: f32,
    pub state: State,
    /// Why the latest typing was not scored, if it was not.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "serialize_reason")]
    pub reason: Option<Refusal>,
}

/// Continuously authenticates one keyboard's events, in bounded memory.
///
/// Trust expires without input too: call [`Watch::handle_timeout`] at [`Watch::get_deadline`].
#[derive(Clone)]
pub struct Watch {
    verifier: Arc<Verifier>,
    trust_timeout: Duration,
    press_count: u64,
    /// Persists across a reset, so that typing from before a lock cannot be replayed after it.
    replay_detector: ReplayDetector,
    key_basis: Option<KeyBasis>,
    converter: Option<LayoutConverter>,
    session: Session,
}

/// The state that a reset clears.
#[derive(Clone, Default)]
struct Session {
    pairer: Pairer,
    last_event_ms: Option<f64>,
    /// Presses since the last decision.
    step: Vec<Press>,
    window: Window,
    test: CusumTest,
    trusted_typing: TrustedTyping,
    /// Stored runs start more than a step apart, so a match holds for the next step too.
    previous_replay: Option<Refusal>,
    /// When a scored window last confirmed trust, by the system's clock and by the events'.
    confirmed_at: Option<(Instant, Option<f64>)>,
}

impl Session {
    fn add_evidence(&mut self, evidence: Evidence, text_key_count: usize, presses: &[Press]) {
        self.test.add_evidence(evidence, text_key_count);
        if self.test.get_state() == State::Trusted {
            self.trusted_typing.push_step(presses);
        } else if self.test.suspects_impostor()
            || matches!(evidence, Evidence::Forged | Evidence::Neutral)
        {
            self.trusted_typing.discard_presses();
        }
    }
}

impl Watch {
    /// Trust expires after this long without a trusted window.
    pub const DEFAULT_TRUST_TIMEOUT: Duration = Duration::from_secs(60);

    /// Starts as [`State::Unsure`]. The profile must be of free text.
    pub fn new(verifier: Verifier) -> Result<Watch> {
        let mut session = Session::default();
        session.test.parameters = select_parameters(&verifier)?;
        Ok(Watch {
            verifier: Arc::new(verifier),
            trust_timeout: Self::DEFAULT_TRUST_TIMEOUT,
            press_count: 0,
            replay_detector: ReplayDetector::default(),
            key_basis: None,
            converter: None,
            session,
        })
    }

    pub fn get_profile(&self) -> &Profile {
        self.verifier.get_profile()
    }

    pub fn set_trust_timeout(&mut self, trust_timeout: Duration) {
        self.trust_timeout = trust_timeout;
    }

    /// Removes and returns 100 trusted presses for [`Profile::adapt`], once
    /// 60 later ones are trusted too. A timeout or a sign of an impostor discards those that wait.
    pub fn take_trusted_sample(&mut self) -> Option<Sample> {
        self.session.trusted_typing.take_sample()
    }

    /// Discards the presses that wait for [`Watch::take_trusted_sample`], as when the keyboard changes.
    pub fn discard_trusted_typing(&mut self) {
        self.session.trusted_typing.discard_presses();
    }

    /// Continues with `verifier`, which is of the same profile after an update.
    pub fn replace_verifier(&mut self, verifier: Verifier) -> Result<()> {
        self.session.test.parameters = select_parameters(&verifier)?;
        self.verifier = Arc::new(verifier);
        Ok(())
    }

    /// States how later events name their keys. They are converted if the profile's basis differs.
    pub fn set_key_basis(&mut self, basis: KeyBasis) {
        if self.key_basis.replace(basis) != Some(basis) {
            self.converter = self.verifier.get_profile().create_converter(basis);
        }
    }

    /// Returns a typical quality failure of `samples`, if over a third of their text keys cannot be
    /// scored. Such typing would exhaust the key budget.
    pub fn find_frequent_quality_failure(samples: &[Sample]) -> Option<Flaw> {
        let presses: Vec<Press> = samples.iter().flat_map(|s| &s.presses).copied().collect();
        let (mut window, mut total_count, mut failures) = (Window::default(), 0, Vec::new());
        let latest = &presses[presses.len().saturating_sub(INSPECTED_PRESS_COUNT)..];
        for step in latest.chunks_exact(STEP_LENGTH) {
            let step = window.push_step(step);
            total_count += step.text_key_count;
            failures.extend(
                step.quality_failure
                    .iter()
                    .cycle()
                    .take(step.text_key_count),
            );
        }
        let is_frequent = failures.len() * 3 > total_count;
        failures.retain(|failure| !matches!(failure, Flaw::TooShort { .. }));
        failures
            .get(failures.len() / 2)
            .copied()
            .filter(|_| is_frequent)
    }

    /// Handles one raw event, and returns the decisions that it completes: usually none or one.
    pub fn event(&mut self, event: KeyEvent) -> Result<Vec<Decision>> {
        let timeout_ms = self.trust_timeout.as_secs_f64() * 1e3;
        let has_expired =
            |ms: Option<f64>| ms.is_some_and(|ms| (event.time_ms - ms).abs() > timeout_ms);
        let mut decisions = Vec::new();
        if has_expired(self.session.last_event_ms) {
            decisions = self.flush()?;
            decisions.push(self.expire_trust());
        } else if has_expired(self.get_confirmation().and_then(|(_, event_ms)| event_ms)) {
            decisions.push(self.expire_trust());
        }
        self.session.last_event_ms = Some(event.time_ms);
        self.session.pairer.push(event);
        self.drain_presses(decisions)
    }

    /// Counts the keys that are still down. Call it when the events end.
    pub fn flush(&mut self) -> Result<Vec<Decision>> {
        self.session.pairer.flush();
        self.drain_presses(Vec::new())
    }

    /// Handles one press, for callers that have paired the events themselves.
    pub fn press(&mut self, mut press: Press) -> Result<Option<Decision>> {
        if let Some(converter) = &mut self.converter {
            converter.observe_key(press.key);
            press.key = converter.convert_key(press.key);
        }
        self.press_count += 1;
        self.session.step.push(press);
        if self.session.step.len() < STEP_LENGTH {
            return Ok(None);
        }
        let presses = std::mem::take(&mut self.session.step);
        if self.session.test.get_state() == State::Locked {
            return Ok(Some(self.create_decision(None)));
        }
        let step = self.session.window.push_step(&presses);
        let replay = self
            .replay_detector
            .scan_presses(&presses, self.verifier.get_profile().get_sketches());
        let replay = replay.or(std::mem::replace(&mut self.session.previous_replay, replay));
        let (evidence, reason) = match (step.quality_failure, replay) {
            (Some(failure), _) if step.is_interruption => {
                (Evidence::Interruption, Some(failure.into()))
            }
            (Some(failure @ Flaw::Mechanical), _) => (Evidence::Forged, Some(failure.into())),
            (Some(failure), _) => (Evidence::Unscored, Some(failure.into())),
            (None, Some(replay)) => (Evidence::Forged, Some(replay)),
            (None, None) => self.score_window(step.new_key_count)?,
        };
        self.session
            .add_evidence(evidence, step.text_key_count, &presses);
        if let Evidence::Scored { .. } = evidence {
            self.session.confirmed_at = Some((Instant::now(), self.session.last_event_ms));
        }
        Ok(Some(self.create_decision(reason)))
    }

    /// Handles an event that could not be parsed, as one unscored key.
    /// Returns a decision if the state changes.
    pub fn handle_invalid_event(&mut self) -> Option<Decision> {
        let previous_state = self.session.test.get_state();
        self.session.add_evidence(Evidence::Unscored, 1, &[]);
        let decision = self.create_decision(Some(Refusal::InvalidEvent));
        (decision.state != previous_state).then_some(decision)
    }

    /// When trust expires unless more typing confirms it. `None` unless the state is trusted.
    pub fn get_deadline(&self) -> Option<Instant> {
        self.get_confirmation()?.0.checked_add(self.trust_timeout)
    }

    /// Ends trust if `now` has reached [`Watch::get_deadline`].
    pub fn handle_timeout(&mut self, now: Instant) -> Option<Decision> {
        (self.get_deadline()? <= now).then(|| self.expire_trust())
    }

    /// Ends a lock and clears the window. Call it after the user has authenticated with another
    /// factor.
    pub fn reset(&mut self) -> Decision {
        let Session {
            mut pairer, test, ..
        } = std::mem::take(&mut self.session);
        self.session.test.parameters = test.parameters;
        pairer.flush();
        self.press_count += std::iter::from_fn(|| pairer.pop()).count() as u64;
        self.create_decision(None)
    }

    fn get_confirmation(&self) -> Option<(Instant, Option<f64>)> {
        let is_trusted = self.session.test.get_state() == State::Trusted;
        self.session.confirmed_at.filter(|_| is_trusted)
    }

    fn expire_trust(&mut self) -> Decision {
        let session = &mut self.session;
        session.window.stale_count = session.window.presses.len() + session.step.len();
        session.add_evidence(Evidence::Neutral, 0, &[]);
        self.create_decision(Some(Refusal::Timeout))
    }

    fn score_window(&self, new_key_count: usize) -> Result<(Evidence, Option<Refusal>)> {
        let window = &self.session.window;
        let comparison = match self.verifier.score_window(&window.presses)? {
            Ok(comparison) => comparison,
            Err(replay) => return Ok((Evidence::Forged, Some(replay))),
        };
        let evidence = compute_evidence(&self.verifier, window, &comparison, new_key_count)?;
        let is_slower = matches!(evidence, Evidence::Slower { .. });
        Ok((evidence, is_slower.then_some(Refusal::Slower)))
    }

    fn drain_presses(&mut self, mut decisions: Vec<Decision>) -> Result<Vec<Decision>> {
        while let Some(press) = self.session.pairer.pop() {
            decisions.extend(self.press(press)?);
        }
        Ok(decisions)
    }

    fn create_decision(&self, reason: Option<Refusal>) -> Decision {
        Decision {
            keys: self.press_count,
            trust: (self.session.test.compute_trust() * 1e3).round() / 1e3,
            state: self.session.test.get_state(),
            reason,
        }
    }
}

fn serialize_reason<S: serde::Serializer>(
    reason: &Option<Refusal>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    reason
        .map(|reason| reason.to_string())
        .serialize(serializer)
}
