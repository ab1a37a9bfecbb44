//! What a reader skipped and what it inferred. None of it contains typed text.

use std::collections::{BTreeMap, BTreeSet};

/// How many locations are kept for each reason.
pub(crate) const MAX_EXAMPLE_COUNT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    MalformedRow,
    UnusableFile,
    OtherFile,
    UnsafeEntry,
    Forgery,
    OtherCorpus,
    TouchScreen,
    NotSelected,
    NotAKey,
    AutoRepeat,
    UnmatchedRelease,
}

impl SkipReason {
    /// What was skipped, to follow a count.
    pub fn get_description(self, count: usize) -> &'static str {
        let (singular, plural) = match self {
            SkipReason::MalformedRow => ("malformed row", "malformed rows"),
            SkipReason::UnusableFile => ("unusable file", "unusable files"),
            SkipReason::OtherFile => ("file without keystrokes", "files without keystrokes"),
            SkipReason::UnsafeEntry => (
                "archive entry that leads outside it",
                "archive entries that lead outside it",
            ),
            SkipReason::Forgery => ("forgery", "forgeries"),
            SkipReason::OtherCorpus => ("file of another corpus", "files of other corpora"),
            SkipReason::TouchScreen => ("touch-screen file", "touch-screen files"),
            SkipReason::NotSelected => ("file outside --files", "files outside --files"),
            SkipReason::NotAKey => ("mouse or other event", "mouse or other events"),
            SkipReason::AutoRepeat => ("auto-repeat", "auto-repeats"),
            SkipReason::UnmatchedRelease => ("release without a press", "releases without a press"),
        };
        if count == 1 { singular } else { plural }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SkippedItems {
    pub count: usize,
    /// The first few, by file and line.
    pub examples: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics {
    pub by_reason: BTreeMap<SkipReason, SkippedItems>,
    /// What was inferred from the values, such as `times in seconds`.
    pub inferred: BTreeSet<String>,
}

impl Diagnostics {
    pub fn get_count(&self, reason: SkipReason) -> usize {
        self.by_reason.get(&reason).map_or(0, |entry| entry.count)
    }

    /// One line for standard error, if anything was inferred or left out.
    pub fn format_summary(&self) -> Option<String> {
        let counts = self.by_reason.iter().map(|(&reason, entry)| {
            let counted = format!("{} {}", entry.count, reason.get_description(entry.count));
            match entry.examples.first() {
                Some(first) if reason <= SkipReason::UnusableFile => format!("{counted} ({first})"),
                _ => counted,
            }
        });
        let parts = [
            ("read", self.inferred.iter().cloned().collect::<Vec<_>>()),
            ("skipped", counts.collect()),
        ];
        let parts = parts.iter().filter(|(_, items)| !items.is_empty());
        let parts: Vec<_> = parts
            .map(|(verb, items)| format!("{verb} {}", items.join(", ")))
            .collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    pub(crate) fn add_count(&mut self, reason: SkipReason, count: usize) {
        if count > 0 {
            self.by_reason.entry(reason).or_default().count += count;
        }
    }

    pub(crate) fn add_example(
        &mut self,
        reason: SkipReason,
        get_location: impl FnOnce() -> String,
    ) {
        let entry = self.by_reason.entry(reason).or_default();
        entry.count += 1;
        if entry.examples.len() < MAX_EXAMPLE_COUNT {
            entry.examples.push(get_location());
        }
    }

    pub(crate) fn merge(&mut self, other: Diagnostics) {
        self.inferred.extend(other.inferred);
        for (reason, other_entry) in other.by_reason {
            let entry = self.by_reason.entry(reason).or_default();
            entry.count += other_entry.count;
            entry.examples.extend(other_entry.examples);
            entry.examples.truncate(MAX_EXAMPLE_COUNT);
        }
    }
}
