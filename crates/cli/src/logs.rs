//! Logs on standard error, as text or as JSON lines.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Debug, Display};
use std::io::{self, IsTerminal, Write, stderr};

use tracing::Level;
use tracing::field::Field;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{FormatFields, Writer};
use tracing_subscriber::prelude::*;

use fed_shell::escape_message;

use crate::progress::{IS_INTERACTIVE, suspend_progress};

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    /// One JSON object per line
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// The format of the logs on standard error
    #[arg(
        long,
        global = true,
        env = "FED_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
    /// The minimum level of the logs: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "FED_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: Level,
}

impl LogArgs {
    /// Installs the subscriber and a panic hook that logs. Call it once, at the start of `main`.
    pub fn init_logging(&self) {
        let filter = Targets::new()
            .with_default(self.log_level.min(Level::WARN))
            .with_target("fed", self.log_level);
        // Its report of a failed write would panic on the same standard error.
        let layer = tracing_subscriber::fmt::layer()
            .log_internal_errors(false)
            .with_target(false);
        let layer = match self.log_format {
            LogFormat::Json => layer
                .json()
                .flatten_event(true)
                .with_writer(|| JsonWriter)
                .boxed(),
            LogFormat::Text => {
                let layer = layer.fmt_fields(TextFields).with_writer(|| TextWriter);
                if stderr().is_terminal() {
                    if self.log_level >= Level::INFO {
                        IS_INTERACTIVE.set(()).ok();
                    }
                    layer.without_time().boxed()
                } else {
                    layer.with_ansi(false).boxed()
                }
            }
        };
        tracing_subscriber::registry()
            .with(layer)
            .with(filter)
            .init();
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = Backtrace::capture();
            let backtrace = (backtrace.status() == BacktraceStatus::Captured)
                .then(|| tracing::field::display(backtrace));
            tracing::error!(backtrace, "{panic}");
        }));
    }
}

/// Reports an error from before the command line was parsed, as JSON if that format was requested.
pub(crate) fn log_startup_error(error: impl Display) {
    // clap stops at the first invalid argument, so it may not have seen the flag.
    let mut format = std::env::var_os("FED_LOG_FORMAT");
    let mut arguments = std::env::args_os().take_while(|argument| argument != "--");
    while let Some(argument) = arguments.next() {
        match argument.to_string_lossy().strip_prefix("--log-format") {
            Some("") => format = arguments.next(),
            Some(value) => format = value.strip_prefix('=').map(Into::into).or(format),
            None => {}
        }
    }
    if format.is_some_and(|format| format == "json") {
        let (log_format, log_level) = (LogFormat::Json, Level::ERROR);
        LogArgs {
            log_format,
            log_level,
        }
        .init_logging();
        tracing::error!("{error}");
    } else {
        writeln!(stderr(), "{}", escape_message(error)).ok();
    }
}

/// The message, then `name=value` for each other field. An entry with an `event` field has a
/// self-contained message, which may end in a command to paste, so its fields appear only in JSON.
struct TextFields;

impl FormatFields<'_> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer, fields: R) -> fmt::Result {
        let (mut message, mut other_fields, mut has_event_field) =
            (String::new(), String::new(), false);
        fields.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            "event" => has_event_field = true,
            name => other_fields += &format!(" {name}={value:?}"),
        });
        if !has_event_field {
            message += &other_fields;
        }
        // Continuation lines are indented, so that a line feed in a path cannot forge an entry.
        writer.write_str(&escape_message(message.trim_start()).replace('\n', "\n  "))
    }
}

/// Writes above the progress line. Each write is a whole entry.
struct TextWriter;

impl Write for TextWriter {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        suspend_progress(|| stderr().write_all(entry))?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        stderr().flush()
    }
}

/// Escapes the control characters that JSON allows in a string. Each write is a whole entry.
struct JsonWriter;

impl Write for JsonWriter {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        stderr().write_all(escape_message(String::from_utf8_lossy(entry)).as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        stderr().flush()
    }
}
