//! Puts records that have a clock in the order in which they were typed.

use crate::records::record::{Record, RecordKind};
use crate::records::timing::compute_median;

/// A clock that goes back by this many median steps may have restarted.
const LONG_JUMP_STEP_COUNT: f64 = 20.0;
/// The same between short entries, such as passwords.
const SHORT_JUMP_STEP_COUNT: f64 = 3.0;
/// Short entries must cover their common time range this many times over.
const MIN_COVERAGE: f64 = 1.5;
const MAX_COUNTED_STEP_COUNT: f64 = 5.0;
const MIN_RUN_LENGTH: usize = 4;
const MIN_LONG_RUN_LENGTH: usize = 8;

/// Sorts `records` into runs, each on a clock of its own. `has_session` is whether a column
/// already separates the recordings.
pub(crate) fn sort_into_runs(
    mut records: Vec<Record>,
    kind: RecordKind,
    has_session: bool,
) -> Vec<Vec<Record>> {
    if !kind.has_clock() || records.is_sorted_by(|a, b| a.first <= b.first) {
        return vec![records];
    }
    // Sorting would put events of one instant in the wrong order.
    if records.is_sorted_by(|a, b| a.first >= b.first) {
        records.reverse();
        return vec![records];
    }
    let runs = split_at_restarts(&records, kind, has_session);
    let runs = runs.map(|runs| runs.into_iter().map(<[_]>::to_vec).collect());
    let mut runs: Vec<_> = runs.unwrap_or(vec![records]);
    runs.iter_mut().for_each(|run| sort_by_time(run));
    runs
}

pub(crate) fn sort_by_time(records: &mut [Record]) {
    records.sort_by(|a, b| a.first.total_cmp(&b.first));
}

/// The recordings of a log that concatenates several, which sorting would interleave. `None` if
/// the rows are only out of order.
fn split_at_restarts(
    records: &[Record],
    kind: RecordKind,
    has_session: bool,
) -> Option<Vec<&[Record]>> {
    let steps = records.windows(2).map(|pair| pair[1].first - pair[0].first);
    let median_step = compute_median(steps.take(1000).collect())?;

    let entries = split_at_short_restarts(records, SHORT_JUMP_STEP_COUNT * median_step);
    let typed_entries = entries.iter().filter(|run| is_typing(run, kind));
    let typed_count: usize = typed_entries.clone().map(|run| run.len()).sum();
    // Steps are clamped, so that one misplaced row does not lengthen an entry.
    let max_step = MAX_COUNTED_STEP_COUNT * median_step;
    let pairs = typed_entries.flat_map(|run| run.windows(2));
    let steps = pairs.map(|pair| (pair[1].first - pair[0].first).min(max_step).max(-max_step));
    let times = records.iter().map(|record| record.first);
    let time_range = times.clone().fold(f64::MIN, f64::max) - times.fold(f64::MAX, f64::min);
    if typed_count * 10 >= records.len() * 9 && steps.sum::<f64>() > MIN_COVERAGE * time_range {
        return Some(entries);
    }

    let min_jump = LONG_JUMP_STEP_COUNT * median_step;
    let runs: Vec<_> = records
        .chunk_by(|a, b| a.first - b.first < min_jump)
        .collect();
    let mut by_start = runs.clone();
    by_start.sort_by(|a, b| a[0].first.total_cmp(&b[0].first));
    let overlaps = |pair: &[&[Record]]| pair[0].last().is_some_and(|r| r.first > pair[1][0].first);
    let has_runs = !has_session
        && (runs.iter()).all(|run| run.len() >= MIN_LONG_RUN_LENGTH && is_typing(run, kind))
        && by_start.windows(2).any(overlaps);
    has_runs.then_some(runs)
}

/// Splits where the clock goes back by `min_jump`, and by at least half of the current run. A key
/// that is listed at its release goes back by less.
fn split_at_short_restarts(records: &[Record], min_jump: f64) -> Vec<&[Record]> {
    let mut start = records[0].first;
    let is_continued = |a: &Record, b: &Record| {
        let is_restart = a.first - b.first >= min_jump.max((a.first - start) / 2.0);
        start = if is_restart { b.first } else { start };
        !is_restart
    };
    records.chunk_by(is_continued).collect()
}

/// False for the runs of a table that was sorted by key or by direction, or shuffled.
fn is_typing(run: &[Record], kind: RecordKind) -> bool {
    let varies = |differs: fn(&Record, &Record) -> bool| {
        let changes = run.windows(2).filter(|pair| differs(&pair[0], &pair[1]));
        changes.count() * 4 > run.len()
    };
    run.len() >= MIN_RUN_LENGTH
        && varies(|a, b| a.key.code != b.key.code)
        && (kind != RecordKind::Events || varies(|a, b| a.event_type != b.event_type))
}
