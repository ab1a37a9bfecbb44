//! Limits the sums that a member of a fleet enters over all runs.
//!
//! Each sum has independent noise, so a coordinator that averages `n` of them reduces the noise by
//! `sqrt(n)`. The client bounds `n` itself, because the coordinator is the adversary.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fed_federation::{ClientId, Digest, Eligibility};
use fed_keystrokes::{Corpus, Millis, Press};
use fed_secagg::Step;
use fed_storage::Envelope;
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;

/// Over a client's lifetime: its statistics describe its user, so new typing does not change them.
pub const MAX_STATISTICS_UPLOADS: u32 = 3;

/// The default limit on uploads to rounds, in one period. Two deltas from the same typing have a
/// cosine of about 0.5, so ten sums would give their mean at a cosine above 0.3.
pub const DEFAULT_MAX_ROUNDS: u32 = 5;

/// A period also lasts until half of the client's typing is new.
const MIN_PERIOD: Duration = Duration::from_hours(30 * 24);

const ENVELOPE: Envelope = Envelope::new(1).with_checksum("limits");

/// A MinHash sketch of a corpus, which shows how much of a later corpus is new.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TypingSketch(BTreeSet<u64>);

impl TypingSketch {
    const MAX_HASH_COUNT: usize = 128;
    /// Long enough that no hash can be inverted by enumerating keys and times.
    const WINDOW_LENGTH: usize = 16;

    pub fn from_corpus(corpus: &Corpus) -> Self {
        let encode_press = |press: &Press| {
            let encode_time = |time: Option<Millis>| time.map_or(u16::MAX, Millis::get);
            [
                press.key.0.into(),
                encode_time(press.hold),
                encode_time(press.flight),
            ]
        };
        let mut hashes = BTreeSet::new();
        for sample in corpus.iter_samples() {
            let rows = Vec::from_iter(sample.presses.iter().map(encode_press));
            for window in rows.windows(Self::WINDOW_LENGTH) {
                let hash = Digest::from_values(window.as_flattened()).hash;
                hashes.insert(u64::from_le_bytes(hash.as_chunks().0[0]));
                if hashes.len() > Self::MAX_HASH_COUNT {
                    hashes.pop_last();
                }
            }
        }
        Self(hashes)
    }

    fn is_mostly_new(&self, earlier: &Self) -> bool {
        // A full sketch says nothing about hashes above its largest.
        let is_full = earlier.0.len() == Self::MAX_HASH_COUNT;
        let limit = earlier.0.last().filter(|_| is_full).unwrap_or(&u64::MAX);
        let comparable = self.0.range(..=limit);
        let (old, new): (Vec<&u64>, Vec<&u64>) =
            comparable.partition(|hash| earlier.0.contains(hash));
        !new.is_empty() && new.len() >= old.len()
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contributions {
    statistics_count: u32,
    /// In the current period.
    round_count: u32,
    /// The Unix time in seconds of the period's first round.
    period_start: u64,
    /// The typing of the latest round.
    typing: TypingSketch,
}

impl Contributions {
    fn has_period_elapsed(&self, now: u64) -> bool {
        self.round_count > 0 && now.saturating_sub(self.period_start) >= MIN_PERIOD.as_secs()
    }
}

/// Its methods block.
#[derive(Clone)]
pub struct ContributionLimits {
    ledger: Arc<dyn Ledger>,
    key: String,
    max_rounds: u32,
    /// What the client trains on now.
    typing: TypingSketch,
    get_time: fn() -> u64,
}

impl ContributionLimits {
    pub fn new(ledger: Arc<dyn Ledger>, client: &ClientId, max_rounds: u32) -> Self {
        Self {
            ledger,
            key: format!(".limits/{client}.json"),
            max_rounds,
            typing: TypingSketch::default(),
            get_time: || (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |time| time.as_secs()),
        }
    }

    pub fn read_eligibility(&self) -> Result<Eligibility> {
        Ok(self.get_eligibility(&self.read_contributions()?.0))
    }

    /// Whether [`Self::set_typing`] with new typing would start a new period.
    pub fn has_period_elapsed(&self) -> Result<bool> {
        let (contributions, _) = self.read_contributions()?;
        Ok(contributions.has_period_elapsed((self.get_time)()))
    }

    /// Starts a new period, if enough time has passed and `train_split` is mostly new.
    pub fn set_typing(&mut self, train_split: &Corpus) -> Result<()> {
        self.typing = TypingSketch::from_corpus(train_split);
        self.update_contributions(|contributions| {
            if contributions.has_period_elapsed((self.get_time)())
                && self.typing.is_mostly_new(&contributions.typing)
            {
                contributions.round_count = 0;
            }
            Ok(())
        })
    }

    /// Must succeed before an upload to `step` leaves the client.
    pub fn charge_upload(&self, step: Step) -> Result<()> {
        self.update_contributions(|contributions| {
            ensure!(
                self.get_eligibility(contributions).allows_step(step),
                "it has reached its limit of such sums"
            );
            match step {
                Step::Round(_) => {
                    if contributions.round_count == 0 {
                        contributions.period_start = (self.get_time)();
                    }
                    contributions.round_count += 1;
                    contributions.typing.clone_from(&self.typing);
                }
                Step::STATISTICS => contributions.statistics_count += 1,
                Step::VALIDATION => {}
            }
            Ok(())
        })
    }

    fn get_eligibility(&self, contributions: &Contributions) -> Eligibility {
        Eligibility {
            declines_rounds: contributions.round_count >= self.max_rounds,
            declines_statistics: contributions.statistics_count >= MAX_STATISTICS_UPLOADS,
        }
    }

    /// With the stored bytes.
    fn read_contributions(&self) -> Result<(Contributions, Option<Vec<u8>>)> {
        let read = || {
            let bytes = self.ledger.read_record(&self.key)?;
            let contributions = bytes.as_deref().map(|bytes| ENVELOPE.decode(bytes));
            anyhow::Ok((contributions.transpose()?.unwrap_or_default(), bytes))
        };
        read().with_context(|| format!("cannot read {}", self.ledger.describe_record(&self.key)))
    }

    fn update_contributions(
        &self,
        update: impl Fn(&mut Contributions) -> Result<()>,
    ) -> Result<()> {
        loop {
            let (stored, bytes) = self.read_contributions()?;
            let mut updated = stored.clone();
            update(&mut updated)?;
            if updated == stored
                || (self.ledger).swap_record(
                    &self.key,
                    bytes.as_deref(),
                    &ENVELOPE.encode(&updated)?,
                )?
            {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fed_keystrokes::Synthetic;

    use super::*;
    use crate::ledger::FileLedger;

    /// The samples of one synthetic user in `range`.
    fn generate_corpus(range: std::ops::Range<usize>) -> Corpus {
        let generator = Synthetic {
            users: 1,
            samples_per_user: 40..=40,
            keys_per_sample: 100..=100,
            ..Synthetic::default()
        };
        let mut corpus = generator.generate();
        corpus.users[0].samples = corpus.users[0].samples[range].into();
        corpus
    }

    #[test]
    fn rounds_are_renewed_only_by_time_and_new_typing_and_statistics_never() {
        let directory = tempfile::tempdir().unwrap();
        let open_limits = |get_time, range| {
            let ledger = Arc::new(FileLedger::new(directory.path().into()));
            let mut limits = ContributionLimits::new(ledger, &ClientId::new("a").unwrap(), 2);
            limits.get_time = get_time;
            limits.set_typing(&generate_corpus(range)).unwrap();
            limits
        };
        let count_uploads = |limits: &ContributionLimits| {
            [Step::Round(1), Step::STATISTICS, Step::VALIDATION].map(|step| {
                (0..5)
                    .filter(|_| limits.charge_upload(step).is_ok())
                    .count()
            })
        };
        let [first_day, last_day, next_period]: [fn() -> u64; 3] =
            [|| 0, || MIN_PERIOD.as_secs() - 1, || MIN_PERIOD.as_secs()];
        assert_eq!(count_uploads(&open_limits(first_day, 0..10)), [2, 3, 5]);
        for (get_time, range) in [
            (last_day, 20..30),
            (next_period, 0..10),
            (next_period, 0..2),
            (next_period, 0..13),
        ] {
            assert_eq!(count_uploads(&open_limits(get_time, range)), [0, 0, 5]);
        }
        assert_eq!(count_uploads(&open_limits(next_period, 0..40)), [2, 0, 5]);

        std::fs::write(directory.path().join(".limits/a.json"), "{}").unwrap();
        let ledger = Arc::new(FileLedger::new(directory.path().into()));
        let limits = ContributionLimits::new(ledger, &ClientId::new("a").unwrap(), 2);
        assert_eq!(count_uploads(&limits), [0, 0, 0]);
    }
}
