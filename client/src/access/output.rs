//! Results on standard output.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};

/// Prints one line, with its control characters escaped. A closed pipe is an error too, since
/// nothing acts on a decision that is not read.
pub fn print_line(line: impl Display) -> Result<()> {
    let mut output = io::stdout().lock();
    let written = writeln!(output, "{}", fed_shell::escape_controls(line));
    let flushed = written.and_then(|()| output.flush());
    flushed.context("cannot write to standard output")
}
