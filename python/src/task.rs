//! Runs work on its own thread, while the caller's thread handles signals and shows progress.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pyo3::prelude::*;

use crate::error::{Error, convert_error};
use crate::logs::forward_logs;

pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter call shows no progress.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
/// As on the main thread of the programs.
const STACK_BYTES: usize = 8 << 20;

/// The process that started the thread pool.
static OWNER_PROCESS_ID: OnceLock<u32> = OnceLock::new();

/// The state that the work shares with its caller.
#[derive(Default)]
pub struct Task {
    is_cancelled: AtomicBool,
    status: Mutex<Status>,
}

#[derive(Clone, Default)]
pub struct Status {
    pub position: usize,
    pub total: Option<usize>,
    pub message: String,
}

impl Task {
    /// Fails once the caller has left. Call it between steps, and before any change that they could see.
    pub fn check_cancellation(&self) -> Result<()> {
        ensure!(!self.is_cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(())
    }

    pub fn lock_status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `process_chunk` on each `chunk_length` of `items`, which count as progress.
    pub fn map_chunks<T, U>(
        &self,
        items: &[T],
        chunk_length: usize,
        mut process_chunk: impl FnMut(&[T]) -> Result<Vec<U>>,
    ) -> Result<Vec<U>> {
        self.lock_status().total.get_or_insert(items.len());
        let mut results = Vec::new();
        for chunk in items.chunks(chunk_length) {
            self.check_cancellation()?;
            results.extend(process_chunk(chunk)?);
            self.lock_status().position += chunk.len();
        }
        Ok(results)
    }
}

/// Returns the result of `work`, which runs without the GIL. A signal handler's exception, such as
/// `KeyboardInterrupt`, is raised at once, and `work` ends at its next [`Task::check_cancellation`].
/// The progress bar has `label`; with `None` there is none.
pub fn run_task<T: Send + 'static>(
    py: Python<'_>,
    label: Option<&str>,
    work: impl FnOnce(Arc<Task>) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    // A forked child inherits the thread pool without its threads, and would wait for ever.
    if *OWNER_PROCESS_ID.get_or_init(std::process::id) != std::process::id() {
        return Err(Error::new_err(
            "keystroke_federation cannot run in a process forked after its first use; use threads, \
             or multiprocessing.get_context(\"spawn\")",
        ));
    }
    let (task, (sender, receiver)) = (Arc::new(Task::default()), mpsc::channel());
    let (shared_task, builder) = (task.clone(), std::thread::Builder::new());
    (builder.stack_size(STACK_BYTES)).spawn(move || sender.send(work(shared_task)).ok())?;
    let mut bar = None;
    let result = wait_for_result(py, receiver, &task, label, &mut bar);
    task.is_cancelled.store(true, Ordering::Relaxed);
    if let Some(bar) = bar {
        bar.call_method0("close")?;
    }
    forward_logs(py)?;
    result
}

fn wait_for_result<'py, T: Send>(
    py: Python<'py>,
    mut receiver: Receiver<Result<T>>,
    task: &Task,
    label: Option<&str>,
    bar: &mut Option<Bound<'py, PyAny>>,
) -> PyResult<T> {
    let start = Instant::now();
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(POLL_INTERVAL)) {
            Ok(result) => return result.map_err(convert_error),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new_err("internal error: the worker thread panicked"));
            }
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
        }
        forward_logs(py)?;
        if let Some(bar) = bar {
            let status = task.lock_status().clone();
            bar.call_method1("show", (status.position, status.total, status.message))?;
        } else if label.is_some() && start.elapsed() >= PROGRESS_DELAY {
            let module = py.import("keystroke_federation._progress")?;
            *bar = Some(module.call_method1("ProgressBar", (label,))?);
        }
    }
}
