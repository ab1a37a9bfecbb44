//! Exit statuses, signals and resource limits.

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::output::flush_stdout;

/// Call last in `main`. Logs an error with its causes, or a failed write to standard output, and
/// turns either into status 2.
pub fn to_exit_status(result: Result<ExitCode>) -> ExitCode {
    fed_storage::remove_active_directories();
    let flushed = flush_stdout().context("cannot write to standard output");
    result
        .and_then(|status| flushed.map(|()| status))
        .unwrap_or_else(|error| {
            tracing::error!(event = "failed", "{error:#}");
            ExitCode::from(2)
        })
}

/// Runs `work` on a new runtime. SIGINT or SIGTERM cancels it, which is safe because all its
/// writes are atomic.
pub fn run_until_signal<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    run_cancellable(work)?.context("stopped by a signal")
}

/// As [`run_until_signal`], for a service: a signal is its normal end.
pub fn run_until_stopped(work: impl Future<Output = Result<()>>) -> Result<()> {
    run_cancellable(work).map(drop)
}

/// `None` if a signal cancelled `work`.
fn run_cancellable<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let result = runtime.block_on(async {
        tokio::select! {
            biased;
            signal = wait_for_signal() => signal.context("cannot listen for signals").map(|()| None),
            result = work => result.map(Some),
        }
    });
    // A training step or an evaluation may still be running, and its result is not needed.
    runtime.shutdown_background();
    result
}

/// Waits for SIGINT or SIGTERM.
#[cfg(unix)]
pub async fn wait_for_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
pub async fn wait_for_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}

/// Raises the soft limit on open files, and warns if it cannot cover `socket_count` connections.
pub fn raise_descriptor_limit(socket_count: usize) {
    const RESERVED_FOR_FILES: u64 = 256;
    let required = socket_count as u64 + RESERVED_FOR_FILES;
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit >= required => {}
        Ok(limit) => tracing::warn!(
            event = "descriptor_limit",
            limit,
            required,
            "this process may open {limit} files and cannot raise that limit, but may need {required}; \
             as root, run `ulimit -n {required}` first"
        ),
        Err(error) => tracing::warn!(
            event = "descriptor_limit",
            required,
            "cannot raise the limit on open files ({error}); run `ulimit -n {required}` first"
        ),
    }
}
