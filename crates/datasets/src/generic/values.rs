//! What the first rows show about a column.

use std::collections::HashSet;

use crate::records::record::EventType;
use crate::table::column_name::ColumnName;
use crate::table::header::Header;
use crate::table::value::{is_rounded_number, parse_lone_time};

/// NaN for a cell that is no time.
pub(crate) fn sample_times(header: &Header, column: usize) -> Vec<f64> {
    let times = header.sample_column(column).map(parse_lone_time);
    times.map(|time| time.unwrap_or(f64::NAN)).collect()
}

/// Whether there are values, and at least four in five are true.
pub(crate) fn is_mostly_true(values: impl Iterator<Item = bool>) -> bool {
    let (true_count, count) = values.fold((0, 0), |(t, n), value| (t + usize::from(value), n + 1));
    count > 0 && true_count * 5 >= count * 4
}

pub(crate) fn count_distinct(header: &Header, column: usize) -> usize {
    header.sample_column(column).collect::<HashSet<_>>().len()
}

/// How many rows differ from the previous one in `column`.
pub(crate) fn count_changes(header: &Header, column: usize) -> usize {
    let cells = header.sample_column(column);
    cells
        .clone()
        .zip(cells.skip(1))
        .filter(|(a, b)| a != b)
        .count()
}

pub(crate) fn is_rounded_column(header: &Header, column: usize) -> bool {
    is_mostly_true(header.sample_column(column).map(is_rounded_number))
}

/// Whether the column holds times, as opposed to flags or words.
pub(crate) fn is_clock(header: &Header, column: usize) -> bool {
    let mut times = header.sample_column(column).filter_map(parse_lone_time);
    times.any(|time| time > 1.0 || time.fract() > 0.0) && !is_rounded_column(header, column)
}

/// Whether both directions are among the cells.
pub(crate) fn are_directions<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let types: Vec<_> = cells.map(EventType::parse).collect();
    let has = |event_type| types.contains(&Some(event_type));
    let has_flags = has(EventType::Flag(0)) && has(EventType::Flag(1)) && !types.contains(&None);
    has_flags || (has(EventType::Up) && (has(EventType::Down) || has(EventType::Typed)))
}

/// Whether a table of keys and times shows no sign of releases: no column that could be a direction
/// or a release time, and no key listed twice.
pub(crate) fn is_press_only(header: &Header, key_column: usize, time_column: usize) -> bool {
    let times = sample_times(header, time_column);
    let may_hold_releases = |column: usize| {
        let values = sample_times(header, column);
        let is_later = is_mostly_true(values.iter().zip(&times).map(|(value, time)| value > time));
        let alternates = count_changes(header, column) * 3 > times.len();
        alternates && (is_later || (count_distinct(header, column) <= 3 && times.len() > 3))
    };
    let mut others = (0..header.cells.len()).filter(|&c| c != key_column && c != time_column);
    let keys: Vec<_> = header.sample_column(key_column).collect();
    let is_paired = |key: &&str| keys.iter().filter(|other| *other == key).count() % 2 == 0;
    let distinct_keys: HashSet<_> = keys.iter().copied().collect();
    let lists_keys_twice = distinct_keys.len() >= 4
        && is_mostly_true(distinct_keys.iter().map(is_paired))
        && count_changes(header, key_column) * 8 < keys.len() * 7;
    // Above the real header, a title such as `Key press log` has column names too.
    let is_known = |cell: &&String| ColumnName::parse(cell).is_known();
    let is_title =
        || times[0].is_nan() && header.get_sample()[0].iter().filter(is_known).count() >= 2;
    times.len() >= 2 && !is_title() && !lists_keys_twice && !others.any(may_hold_releases)
}
