//! Detects an approximate replay of free text, by its sketches.

use fed_keystrokes::Press;

use super::sketch::{RUN_LENGTH, STRIDE, Sketch, Sketches};
use crate::Refusal;

/// A run on fewer distinct keys can be repeated by hand.
const MIN_DISTINCT_KEYS: usize = 8;

/// Compares each run of a sample or stream with the enrolment, and with the runs before it.
#[derive(Clone, Default)]
pub(crate) struct ReplayDetector {
    /// The latest [`RUN_LENGTH`] presses.
    run: Vec<Press>,
    press_count: usize,
    history: Sketches,
}

impl ReplayDetector {
    /// Continues a stream of `press_count` presses that ended with `run`.
    pub fn resume(run: Vec<Press>, press_count: usize, history: Sketches) -> Self {
        Self {
            run,
            press_count,
            history,
        }
    }

    /// The arguments of [`ReplayDetector::resume`].
    pub fn into_parts(self) -> (Vec<Press>, usize, Sketches) {
        (self.run, self.press_count, self.history)
    }

    /// Returns the first match in `presses`. They all enter the history.
    pub fn scan_presses(&mut self, presses: &[Press], enrolled: [&Sketches; 2]) -> Option<Refusal> {
        let matches = presses
            .iter()
            .map(|&press| self.push_press(press, enrolled));
        matches.fold(None, Option::or)
    }

    fn push_press(&mut self, press: Press, enrolled: [&Sketches; 2]) -> Option<Refusal> {
        if self.run.len() == RUN_LENGTH {
            self.run.remove(0);
        }
        self.run.push(press);
        self.press_count += 1;
        let mut is_seen = [false; 256];
        let is_new =
            |press: &&Press| !std::mem::replace(&mut is_seen[usize::from(press.key.0)], true);
        if self.run.iter().filter(is_new).count() < MIN_DISTINCT_KEYS {
            return None;
        }
        let sketch = Sketch::from_run(&self.run)?;
        let refusal = if enrolled.iter().any(|stored| stored.has_match(sketch)) {
            Some(Refusal::Replay)
        } else {
            self.history.has_match(sketch).then_some(Refusal::Loop)
        };
        if self.press_count.is_multiple_of(STRIDE) {
            self.history.push(sketch);
        }
        refusal
    }
}
