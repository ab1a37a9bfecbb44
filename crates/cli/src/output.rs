//! Results on standard output, with control characters escaped.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use fed_shell::escape_message;

use crate::progress::suspend_progress;

static FIRST_WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Prints a result and a line feed to standard output. After a failed write the program continues,
/// so that a long run still saves its files, and [`crate::to_exit_status`] then returns status 2.
///
/// Line feeds and tabs pass through: apply [`fed_shell::escape_controls`] to each name and path in `result`.
pub fn print_result(result: impl Display) {
    let line = escape_message(result);
    record_write(suspend_progress(|| writeln!(io::stdout(), "{line}")));
}

/// A closed pipe is not an error: its reader, such as `head`, needs no more input.
pub(crate) fn record_write(written: io::Result<()>) {
    if let Err(error) = written
        && error.kind() != ErrorKind::BrokenPipe
    {
        FIRST_WRITE_ERROR.set(error).ok();
    }
}

/// Flushes standard output, and returns the error of its first failed write.
pub(crate) fn flush_stdout() -> Result<(), &'static io::Error> {
    record_write(io::stdout().flush());
    FIRST_WRITE_ERROR.get().map_or(Ok(()), Err)
}
