//! Progress of a long operation: one updating line on a terminal, and otherwise occasional events.

use std::fmt::{Display, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use fed_shell::escape_controls;
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// The interval between events starts here, and doubles up to [`MAX_EVENT_INTERVAL`].
const MIN_EVENT_INTERVAL: Duration = Duration::from_secs(5);
const MAX_EVENT_INTERVAL: Duration = Duration::from_secs(60);

/// Set if the logs are text on a terminal.
pub(crate) static IS_INTERACTIVE: OnceLock<()> = OnceLock::new();
static ACTIVE_BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// The first position and when it was set, so that steps from before a resume enter no estimate.
#[derive(Clone, Default)]
struct Origin(Arc<OnceLock<(u64, Instant)>>);

impl Origin {
    /// From the mean rate. The estimate of `indicatif` grows without bound during one slow step.
    fn estimate_time_left(&self, position: u64, total: Option<u64>) -> Option<Duration> {
        let (first_position, start_time) = self.0.get()?;
        let completed_count = position
            .checked_sub(*first_position)
            .filter(|&count| count > 0)?;
        let remaining_count = total?.checked_sub(position).filter(|&count| count > 0)?;
        let seconds =
            start_time.elapsed().as_secs_f64() * remaining_count as f64 / completed_count as f64;
        Duration::try_from_secs_f64(seconds).ok()
    }
}

/// Reports until it is dropped. One that starts while another is alive stays silent.
///
/// An event has the fields `task`, `position`, `total` and `eta_seconds`.
pub struct Progress {
    bar: ProgressBar,
    origin: Origin,
    /// Dropping it stops the thread that emits events. `None` if this instance is silent.
    stop_sender: Option<mpsc::Sender<()>>,
}

impl Progress {
    /// Shows the elapsed time, and a bar once [`Self::set_position`] has given a total.
    pub fn start(task: impl Display) -> Self {
        let bar = ProgressBar::hidden()
            .with_style(parse_style("{spinner} {elapsed} {prefix}: {wide_msg}"))
            .with_prefix(escape_controls(task));
        bar.unset_length();
        let (origin, mut active_bar) = (Origin::default(), lock_active_bar());
        let stop_sender = active_bar.is_none().then(|| {
            *active_bar = Some(bar.clone());
            let (stop_sender, stop_receiver) = mpsc::channel();
            if IS_INTERACTIVE.get().is_some() {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(REDRAW_INTERVAL);
            } else {
                let (bar, origin) = (bar.clone(), origin.clone());
                std::thread::spawn(move || log_until_stopped(&bar, &origin, &stop_receiver));
            }
            stop_sender
        });
        Self {
            bar,
            origin,
            stop_sender,
        }
    }

    pub fn with_total(self, total: usize) -> Self {
        self.set_position(0, total);
        self
    }

    pub fn set_position(&self, position: usize, total: usize) {
        let is_first_position = self.origin.0.set((position as u64, Instant::now())).is_ok();
        self.bar.set_length(total as u64);
        self.bar.set_position(position as u64);
        if is_first_position {
            let origin = self.origin.clone();
            let write_time_left = move |state: &ProgressState, writer: &mut dyn Write| {
                if let Some(time_left) = origin.estimate_time_left(state.pos(), state.len()) {
                    write!(writer, ", {:#} left", HumanDuration(time_left)).ok();
                }
            };
            let template = "{prefix} {bar:20} {pos}/{len}{time_left}  {wide_msg}";
            self.bar
                .set_style(parse_style(template).with_key("time_left", write_time_left));
        }
    }

    pub fn increment_position(&self) {
        self.bar.inc(1);
    }

    /// Sets the detail that follows the task, such as a loss or what is awaited.
    pub fn set_message(&self, message: impl Display) {
        self.bar.set_message(escape_controls(message));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.stop_sender.is_some() {
            self.bar.finish_and_clear();
            *lock_active_bar() = None;
        }
    }
}

fn log_until_stopped(bar: &ProgressBar, origin: &Origin, stop_receiver: &mpsc::Receiver<()>) {
    let mut interval = MIN_EVENT_INTERVAL;
    while stop_receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
        let (task, total, message) = (bar.prefix(), bar.length(), bar.message());
        let position = total.map(|_| bar.position());
        let time_left = origin.estimate_time_left(bar.position(), total);
        let eta_seconds = time_left.map(|time_left| time_left.as_secs());
        let message = Some(&*message).filter(|message| !message.is_empty());
        let message = message.unwrap_or("in progress");
        tracing::info!(task, position, total, eta_seconds, "{message}");
        interval = MAX_EVENT_INTERVAL.min(2 * interval);
    }
}

/// Clears the progress line, calls `write`, and draws the line again below the new output.
pub(crate) fn suspend_progress<T>(write: impl FnOnce() -> T) -> T {
    let active_bar = lock_active_bar().clone();
    match active_bar {
        Some(bar) if !bar.is_hidden() => bar.suspend(write),
        _ => write(),
    }
}

fn lock_active_bar() -> MutexGuard<'static, Option<ProgressBar>> {
    ACTIVE_BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn parse_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is a valid constant")
}
