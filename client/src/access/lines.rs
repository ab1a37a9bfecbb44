//! Reads lines of events from standard input, and counts the invalid ones.

use std::io::{self, BufRead, Read};

use anyhow::{Result, ensure};

const MAX_LINE_BYTES: usize = 4096;
/// The stream is an error once a run of lines has this many more invalid ones than events.
const MAX_INVALID_EXCESS: u64 = 100;
const EXAMPLE_EVENT: &str = r#"{"type": "down", "code": "KeyA", "time": 1234.5}"#;

#[derive(Default)]
pub struct LineCounter {
    pub line_number: u64,
    event_count: u64,
    invalid_count: u64,
    /// Never negative, so that hours of valid events do not hide a stream that breaks.
    invalid_excess: u64,
}

impl LineCounter {
    pub fn record_event(&mut self) {
        self.event_count += 1;
        self.invalid_excess = self.invalid_excess.saturating_sub(1);
    }

    pub fn record_invalid_line(&mut self) -> Result<()> {
        self.invalid_count += 1;
        self.invalid_excess += 1;
        let (number, count) = (self.line_number, self.invalid_count);
        ensure!(
            self.invalid_excess < MAX_INVALID_EXCESS,
            "most of the latest lines, up to line {number}, are not events like {EXAMPLE_EVENT}"
        );
        if count.is_power_of_two() {
            tracing::warn!(
                line_number = number,
                invalid_count = count,
                "skipped a line that is not an event like {EXAMPLE_EVENT}"
            );
        }
        Ok(())
    }

    pub fn check_totals(&self) -> Result<()> {
        ensure!(
            self.invalid_count <= self.event_count,
            "{} of {} lines were not events like {EXAMPLE_EVENT}",
            self.invalid_count,
            self.invalid_count + self.event_count
        );
        Ok(())
    }
}

/// Reads standard input on its own thread, so that trust can expire while a read blocks.
/// It stops when `send_line` returns false.
pub fn spawn_line_reader(send_line: impl FnMut(io::Result<Vec<u8>>) -> bool + Send + 'static) {
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        std::iter::from_fn(|| read_line(&mut input).transpose()).all(send_line)
    });
}

/// Without a byte order mark and surrounding white space.
pub fn decode_line(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    text.trim_start_matches('\u{feff}').trim().into()
}

/// Keeps only the start of a line that is too long. `None` at the end of the input.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = input
        .take(MAX_LINE_BYTES as u64)
        .read_until(b'\n', &mut line)?;
    if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok((length > 0).then_some(line))
}
