//! Keeps the capture visible to the user. Without an indicator, nothing is recorded.

use std::time::{Duration, Instant};

use super::logic::{Activity, SessionState};
use super::platform;
use super::source_kind::SourceKind;

/// How soon an indicator that was closed or covered is shown again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub struct Indicator {
    display: platform::IndicatorDisplay,
    /// The program that writes to standard input does the capturing, perhaps on another system.
    is_required: bool,
    latest: Option<(String, SessionState, Instant)>,
    is_shown: bool,
}

impl Indicator {
    pub fn new(kind: SourceKind) -> Self {
        Self {
            display: platform::IndicatorDisplay::new(kind),
            is_required: kind != SourceKind::Stdin,
            latest: None,
            is_shown: false,
        }
    }

    /// Whether keys may be recorded.
    pub fn permits_recording(&self) -> bool {
        self.is_shown || !self.is_required
    }

    /// Cheap if nothing has changed. It draws nothing over a locked screen.
    pub async fn show_text(&mut self, text: String, session: SessionState) {
        if session.activity != Activity::Active {
            self.latest = None;
            return;
        }
        if let Some((latest_text, latest_session, instant)) = &self.latest
            && (latest_text, latest_session) == (&text, &session)
            && instant.elapsed() < REFRESH_INTERVAL
        {
            return;
        }
        let result = self.display.show_text(&text, &session).await;
        if let Err(error) = &result
            && self.is_required
            && (self.is_shown || self.latest.is_none())
        {
            tracing::warn!(
                event = "indicator_failed",
                "nothing is recorded until a notification can be shown: {error:#}"
            );
        }
        self.is_shown = result.is_ok();
        self.latest = Some((text, session, Instant::now()));
    }

    pub async fn hide_text(&mut self) {
        self.display.hide_text().await;
    }
}
