//! Checks that a result is plausible as human typing, which a misread file seldom is.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fed_keystrokes::{Corpus, Millis, User};

use crate::parsed_file::Format;

/// Wider than the ranges that choose a unit, since here the unit may be stated.
const MEDIAN_HOLD_MS: RangeInclusive<u16> = 10..=1000;
const MEDIAN_FLIGHT_MS: RangeInclusive<u16> = 20..=1500;
/// Fewer presses or users than this say too little about shares.
const MIN_COUNT: usize = 10;
/// A large corpus is checked on about this many evenly spaced samples.
const CHECKED_SAMPLE_COUNT: usize = 500;

pub(crate) fn check_corpus(
    corpus: &Corpus,
    formats: &BTreeMap<Format, usize>,
) -> Result<(), String> {
    if formats.keys().eq([&Format::Shard]) {
        return Ok(());
    }
    let step = corpus.count_samples().div_ceil(CHECKED_SAMPLE_COUNT).max(1);
    let samples = corpus.iter_samples().step_by(step);
    let presses: Vec<_> = samples
        .flat_map(|sample| sample.presses.iter().take(1000))
        .copied()
        .collect();
    let has_releases = !formats.contains_key(&Format::PressOnlyLog);
    if has_releases {
        check_times(
            "hold",
            presses.iter().map(|press| press.hold),
            MEDIAN_HOLD_MS,
        )?;
    }
    check_times(
        "flight",
        presses.iter().map(|press| press.flight),
        MEDIAN_FLIGHT_MS,
    )?;

    let unidentified_count = presses.iter().filter(|p| !p.key.is_identified()).count();
    if presses.len() >= MIN_COUNT && unidentified_count * 3 > presses.len() {
        let percent = 100 * unidentified_count / presses.len();
        return Err(format!(
            "{percent}% of its keys are unidentified, as with an input method or an unknown code \
             set; name the column of keys with --column key=COLUMN or their code set with \
             --key-codes SET"
        ));
    }
    let count_keys = |user: &User| user.samples.iter().map(|s| s.presses.len()).sum::<usize>();
    let tiny_count = corpus
        .users
        .iter()
        .filter(|user| count_keys(user) <= 2)
        .count();
    if tiny_count >= MIN_COUNT && tiny_count * 2 > corpus.users.len() {
        return Err(format!(
            "{tiny_count} of its {} users have at most 2 keys, so they are probably not users; add \
             --column user=COLUMN, --column user=none or --user-pattern REGEX",
            corpus.users.len()
        ));
    }
    Ok(())
}

fn check_times(
    name: &str,
    times: impl ExactSizeIterator<Item = Option<Millis>>,
    range_ms: RangeInclusive<u16>,
) -> Result<(), String> {
    let remedy = "state the unit with --time-unit, or the column with --column ROLE=COLUMN";
    let count = times.len();
    let mut known: Vec<_> = times.flatten().map(Millis::get).collect();
    if count >= MIN_COUNT && known.len() * 4 < count {
        let percent = 100 - 100 * known.len() / count;
        return Err(format!(
            "{percent}% of its {name}s are missing, negative or over 1,500 ms; {remedy}"
        ));
    }
    let middle = known.len() / 2;
    let median = (!known.is_empty()).then(|| *known.select_nth_unstable(middle).1);
    match median.filter(|median| !range_ms.contains(median)) {
        Some(median) => Err(format!(
            "its median {name} is {median} ms, outside the human range of {} to {} ms; {remedy}",
            range_ms.start(),
            range_ms.end()
        )),
        None => Ok(()),
    }
}
