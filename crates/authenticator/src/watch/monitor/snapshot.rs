//! Suspends a [`Watch`] into serializable values, so that another process can resume it.

use std::time::{Instant, SystemTime};

use fed_keystrokes::{Pairer, Press};
use serde::{Deserialize, Serialize};

use super::{Session, Watch};
use crate::replay::{ReplayDetector, ReplayLog};
use crate::watch::cusum::CusumTest;
use crate::watch::trusted_typing::TrustedTyping;
use crate::watch::window::Window;
use crate::{Refusal, Result, Verifier};

/// The state of the sequential test. It has no keys. The default is that of a new stream.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchSnapshot {
    press_count: u64,
    scanned_press_count: usize,
    last_event_ms: Option<f64>,
    test: CusumTest,
    follows_replay: bool,
    confirmed_at: Option<(SystemTime, Option<f64>)>,
}

/// The latest presses of a stream, with their keys. Once trust has expired, the default can
/// replace it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentTyping {
    pairer: Pairer,
    step: Vec<Press>,
    window: Window,
    trusted_typing: TrustedTyping,
    replay_run: Vec<Press>,
}

impl Watch {
    /// Continues the stream that [`Watch::suspend`] returned. Typing in `replay_log` is a replay.
    pub fn resume(
        verifier: Verifier,
        snapshot: WatchSnapshot,
        typing: RecentTyping,
        replay_log: &ReplayLog,
    ) -> Result<Watch> {
        let mut watch = Watch::new(verifier)?;
        let mut test = snapshot.test;
        test.parameters = watch.session.test.parameters;
        let confirmed_at = snapshot.confirmed_at.map(|(time, event_ms)| {
            // An age beyond the timeout has no effect, and may precede the clock's origin.
            let age = time.elapsed().unwrap_or_default().min(watch.trust_timeout);
            let now = Instant::now();
            (now.checked_sub(age).unwrap_or(now), event_ms)
        });
        watch.press_count = snapshot.press_count;
        watch.replay_detector = ReplayDetector::resume(
            typing.replay_run,
            snapshot.scanned_press_count,
            replay_log.build_history(),
        );
        watch.session = Session {
            pairer: typing.pairer,
            last_event_ms: snapshot.last_event_ms,
            step: typing.step,
            window: typing.window,
            test,
            trusted_typing: typing.trusted_typing,
            previous_replay: snapshot.follows_replay.then_some(Refusal::Loop),
            confirmed_at,
        };
        Ok(watch)
    }

    /// Adds the typing since [`Watch::resume`] to `replay_log`, which must be unchanged since then.
    pub fn suspend(self, replay_log: &mut ReplayLog) -> (WatchSnapshot, RecentTyping) {
        let session = self.session;
        let (replay_run, scanned_press_count, history) = self.replay_detector.into_parts();
        replay_log.merge_history(&history);
        let snapshot = WatchSnapshot {
            press_count: self.press_count,
            scanned_press_count,
            last_event_ms: session.last_event_ms,
            test: session.test,
            follows_replay: session.previous_replay.is_some(),
            confirmed_at: (session.confirmed_at)
                .map(|(instant, event_ms)| (SystemTime::now() - instant.elapsed(), event_ms)),
        };
        let typing = RecentTyping {
            pairer: session.pairer,
            step: session.step,
            window: session.window,
            trusted_typing: session.trusted_typing,
            replay_run,
        };
        (snapshot, typing)
    }
}
