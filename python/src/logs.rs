//! Passes the libraries' log events to Python's `logging`.
//!
//! Events wait in a queue for a Python thread, because another thread that takes the GIL while the
//! interpreter exits never returns.

use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// Each entry is the name of a `logging.Logger` method, and a message.
static QUEUE: Mutex<Vec<(&str, String)>> = Mutex::new(Vec::new());

struct QueueLayer;

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => message.insert_str(0, &format!("{value:?}")),
            name => message += &format!(" {name}={value:?}"),
        });
        let method = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "info",
        };
        let mut queue = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
        queue.push((method, message));
    }
}

pub fn install_subscriber() {
    let filter = Targets::new()
        .with_default(Level::WARN)
        .with_target("fed", Level::INFO);
    let subscriber = tracing_subscriber::registry().with(QueueLayer).with(filter);
    // It fails only if the module was initialised before.
    tracing::subscriber::set_global_default(subscriber).ok();
}

pub fn forward_logs(py: Python<'_>) -> PyResult<()> {
    let entries = std::mem::take(&mut *QUEUE.lock().unwrap_or_else(PoisonError::into_inner));
    for (method, message) in entries {
        let logging = py.import("logging")?;
        let logger = logging.call_method1("getLogger", ("keystroke_federation",))?;
        logger.call_method1(method, (message,))?;
    }
    Ok(())
}
