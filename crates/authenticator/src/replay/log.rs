//! Detects a replay of recently submitted typing, whether or not it entered the profile.

use std::collections::{BTreeSet, VecDeque};

use fed_keystrokes::{Millis, Press, Sample};
use serde::{Deserialize, Serialize};

use super::detector::ReplayDetector;
use super::exact::hash_run;
use super::fixed_text::is_phrase_replay;
use super::sketch::{RUN_LENGTH, STRIDE, Sketches};

/// Any 15 consecutive presses, the shortest free text that is scored, contain one stored run.
const HASHED_RUN_LENGTH: usize = 8;
/// Samples and streams each have this budget, so that one cannot evict the other.
const MAX_PRESS_COUNT: usize = 6000;
/// A shorter sample may contain no stored sketch, so its times are stored.
const MIN_SKETCHED_LENGTH: usize = RUN_LENGTH + 2 * STRIDE;
const MAX_SHORT_SAMPLE_COUNT: usize = 50;

/// The holds and the flights of a sample.
type Times = [Vec<Option<Millis>>; 2];

/// One user's latest accepted samples and streamed typing, in bounded space and without keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplayLog {
    /// Oldest first.
    run_hashes: VecDeque<u64>,
    /// Oldest first.
    short_samples: VecDeque<Times>,
    sample_sketches: Sketches,
    stream_sketches: Sketches,
}

impl ReplayLog {
    /// Whether `sample` repeats logged typing: in part, with jitter, or at another speed.
    pub fn has_match(&self, Sample { presses }: &Sample) -> bool {
        let runs = presses.windows(HASHED_RUN_LENGTH);
        let hashes: BTreeSet<u64> = runs.filter_map(hash_run).collect();
        let sketches = [&self.sample_sketches, &self.stream_sketches];
        self.run_hashes.iter().any(|hash| hashes.contains(hash))
            || self.has_short_match(presses)
            || ReplayDetector::default().scan_presses(presses, sketches)
                == Some(crate::Refusal::Replay)
    }

    pub fn insert(&mut self, Sample { presses }: &Sample) {
        let runs = presses.chunks_exact(HASHED_RUN_LENGTH);
        self.run_hashes.extend(runs.filter_map(hash_run));
        keep_latest(&mut self.run_hashes, MAX_PRESS_COUNT / HASHED_RUN_LENGTH);
        self.sample_sketches.insert(presses);
        self.sample_sketches.keep_latest(MAX_PRESS_COUNT / STRIDE);
        if presses.len() < MIN_SKETCHED_LENGTH {
            self.short_samples.push_back(extract_times(presses));
            keep_latest(&mut self.short_samples, MAX_SHORT_SAMPLE_COUNT);
        }
    }

    fn has_short_match(&self, presses: &[Press]) -> bool {
        let convert_times = |times: &Times| {
            let to_ms = |time: &Option<Millis>| time.map(|ms| f32::from(ms.get()));
            (times.each_ref()).map(|times| times.iter().map(to_ms).collect())
        };
        let probe = convert_times(&extract_times(presses));
        let mut same_length = (self.short_samples.iter()).filter(|t| t[0].len() == presses.len());
        same_length.any(|times| is_phrase_replay(&convert_times(times), &probe))
    }

    /// The history with which a stream's detector resumes.
    pub(crate) fn build_history(&self) -> Sketches {
        let mut history = self.sample_sketches.clone();
        history.append(&self.stream_sketches, 0);
        history
    }

    /// Logs what a stream's detector has added to the result of [`ReplayLog::build_history`].
    pub(crate) fn merge_history(&mut self, history: &Sketches) {
        let start = self.sample_sketches.count_sketches() + self.stream_sketches.count_sketches();
        self.stream_sketches.append(history, start);
        self.stream_sketches.keep_latest(MAX_PRESS_COUNT / STRIDE);
    }
}

fn extract_times(presses: &[Press]) -> Times {
    [
        presses.iter().map(|press| press.hold).collect(),
        presses.iter().skip(1).map(|press| press.flight).collect(),
    ]
}

fn keep_latest<T>(queue: &mut VecDeque<T>, count: usize) {
    queue.drain(..queue.len().saturating_sub(count));
}
