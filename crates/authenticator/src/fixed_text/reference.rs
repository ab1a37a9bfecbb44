//! The stored entries of a phrase, and the rule that refreshes them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fed_keystrokes::{Key, Press, Sample};
use serde::{Deserialize, Serialize};

use super::template::FixedTextTemplate;
use super::times::{Times, decompress_times, extract_times};
use crate::replay::is_phrase_replay;
use crate::{Flaw, Refusal, Verdict};

pub(crate) const MIN_ENTRY_COUNT: usize = 10;
pub(crate) const PHRASE_LENGTHS: RangeInclusive<usize> = 6..=128;
const MAX_ENTRY_COUNT: usize = 150;

/// Each attempt adds this minus its score to the rejection sum, so a near miss adds nothing.
const REFERENCE_SCORE: f32 = -0.37;
/// A lower score counts as this, so that one fumbled entry cannot suspend the refresh.
const MIN_COUNTED_SCORE: f32 = -3.0;
/// The refresh is suspended while the rejection sum is above this.
const SUSPENSION_SUM: f32 = 3.7;
/// Bounds the number of genuine entries that it takes to end a suspension.
const MAX_REJECTION_SUM: f32 = 37.0;

/// The stored reference data of a phrase.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FixedTextReference {
    salt: [u8; 16],
    /// One byte of a hash of the keys: it rejects other phrases, and has too many collisions to
    /// confirm a guess.
    #[serde(rename = "check")]
    key_hash: u8,
    length: usize,
    /// Oldest first.
    entries: Vec<Times>,
    /// A CUSUM statistic of low scores. It is 0 while most attempts are accepted.
    #[serde(default)]
    rejection_sum: f32,
}

impl FixedTextReference {
    /// Returns a reference without entries, if most of `samples` repeat one phrase.
    pub fn detect_phrase(samples: &[Sample]) -> Option<Self> {
        let segmentations = list_segmentations(samples);
        segmentations.iter().find_map(|entries| {
            let (reference, count) = Self::from_most_common(entries)?;
            (count >= 3 && count * 2 > entries.len()).then_some(reference)
        })
    }

    /// Returns a reference without entries for the most common phrase, and how often it occurs.
    pub fn from_most_common(samples: &[Vec<Press>]) -> Option<(Self, usize)> {
        let mut counts = BTreeMap::<Vec<Key>, usize>::new();
        for presses in samples.iter().filter(|s| PHRASE_LENGTHS.contains(&s.len())) {
            let keys = presses.iter().map(|press| press.key).collect();
            *counts.entry(keys).or_default() += 1;
        }
        let (keys, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        let salt = rand::random();
        let reference = Self {
            salt,
            key_hash: hash_keys(&salt, keys.iter().copied()),
            length: keys.len(),
            entries: Vec::new(),
            rejection_sum: 0.0,
        };
        Some((reference, count))
    }

    pub fn find_refusal(&self, entry: &[Press]) -> Option<Refusal> {
        let keys = entry.iter().map(|press| press.key);
        if let Some(flaw) = Flaw::needing(entry, *PHRASE_LENGTHS.start()) {
            return Some(flaw.into());
        }
        let is_same = entry.len() == self.length && hash_keys(&self.salt, keys) == self.key_hash;
        (!is_same).then_some(Refusal::OtherPhrase)
    }

    /// Whether `entry` repeats an enrolled entry, apart from jitter and speed.
    pub fn is_replay(&self, entry: &[Press]) -> bool {
        let probe = decompress_times(&extract_times(entry));
        let mut enrolled = self.entries.iter().map(decompress_times);
        enrolled.any(|reference| is_phrase_replay(&reference, &probe))
    }

    /// Adds an entry that the caller vouches for, which ends a suspension of the refresh.
    pub fn enrol_entry(&mut self, entry: &[Press]) {
        self.rejection_sum = 0.0;
        self.push_entry(entry);
    }

    /// Counts an attempt, and returns whether its entry was added. An impostor who keeps trying is
    /// accepted now and then, and each such entry would make the next one likelier. Their
    /// rejections suspend the refresh first.
    pub fn record_attempt(&mut self, entry: &[Press], verdict: &Verdict) -> bool {
        let (Ok(score), None) = (verdict.score, self.find_refusal(entry)) else {
            return false;
        };
        let increment = REFERENCE_SCORE - score.max(MIN_COUNTED_SCORE);
        self.rejection_sum = (self.rejection_sum + increment).clamp(0.0, MAX_REJECTION_SUM);
        // A lenient false accept rate admits a login, but does not change the template.
        let is_added = verdict.accepted && score >= 0.0 && self.rejection_sum <= SUSPENSION_SUM;
        if is_added {
            self.push_entry(entry);
        }
        is_added
    }

    fn push_entry(&mut self, entry: &[Press]) {
        if self.entries.len() >= MAX_ENTRY_COUNT {
            self.entries.remove(0);
        }
        self.entries.push(extract_times(entry));
    }

    pub fn is_well_formed(&self) -> bool {
        let is_valid = |entry: &Times| {
            entry.len() == 2 * self.length - 1 && entry.iter().flatten().all(|t| t.abs() < 10.0)
        };
        PHRASE_LENGTHS.contains(&self.length)
            && (0.0..=MAX_REJECTION_SUM).contains(&self.rejection_sum)
            && self.entries.len() >= MIN_ENTRY_COUNT
            && self.entries.iter().all(is_valid)
    }

    pub fn fit_template(&self) -> FixedTextTemplate {
        FixedTextTemplate::fit(&self.entries)
    }
}

/// Returns both candidate segmentations into entries: the samples themselves, and lines ended by
/// Enter, for a log that its reader split at other boundaries.
pub(crate) fn list_segmentations(samples: &[Sample]) -> [Vec<Vec<Press>>; 2] {
    let whole: Vec<_> = samples.iter().map(|s| s.presses.clone()).collect();
    let presses = whole.concat();
    let lines = presses.split_inclusive(|press| press.key == Key::ENTER);
    [whole, lines.map(<[Press]>::to_vec).collect()]
}

fn hash_keys(salt: &[u8], keys: impl Iterator<Item = Key>) -> u8 {
    let codes: Vec<u8> = keys.map(|key| key.0).collect();
    let hash = blake3::Hasher::new().update(salt).update(&codes).finalize();
    hash.as_bytes()[0]
}
