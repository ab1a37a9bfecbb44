//! The roles of a table's columns by their values alone.

use crate::generic::values::{are_directions, count_distinct, is_mostly_true, sample_times};
use crate::options::Role;
use crate::records::record::EventType;
use crate::table::header::Header;

const MIN_ROW_COUNT: usize = 4;
const MAX_COLUMN_COUNT: usize = 8;

/// A key with either a time and a direction, or a down and an up.
pub(crate) fn infer_roles(header: &Header) -> Option<Vec<(Role, usize)>> {
    let columns = 0..header.cells.len();
    (header.get_sample().len() >= MIN_ROW_COUNT && columns.len() <= MAX_COLUMN_COUNT)
        .then_some(())?;
    let times: Vec<_> = columns
        .clone()
        .map(|column| sample_times(header, column))
        .collect();
    let is_rising = |column: &usize| {
        let times = &times[*column];
        let has_grown = times.last() > times.first() && times.last() > Some(&1.0);
        has_grown && is_mostly_true(times.windows(2).map(|pair| pair[0] <= pair[1]))
    };
    let is_direction = |column: &usize| {
        let cells = header.sample_column(*column);
        let is_event = |cell| EventType::parse(cell).is_some_and(|t| t != EventType::Other);
        is_mostly_true(cells.clone().map(is_event)) && are_directions(cells)
    };
    let precedes =
        |a: usize, b: usize| is_mostly_true(times[a].iter().zip(&times[b]).map(|(a, b)| a < b));
    let mut clocks: Vec<_> = columns.clone().filter(is_rising).collect();
    // A row counter rises too, but by less than a clock.
    clocks.sort_by(|&a, &b| times[b][times[b].len() - 1].total_cmp(&times[a][times[a].len() - 1]));
    let directions: Vec<_> = columns.clone().filter(is_direction).collect();
    let mut roles = match (&clocks[..], &directions[..]) {
        (&[time, ..], &[direction]) => vec![(Role::Time, time), (Role::Direction, direction)],
        (&[a, b, ..], []) if precedes(a, b) => vec![(Role::Down, a), (Role::Up, b)],
        (&[a, b, ..], []) if precedes(b, a) => vec![(Role::Down, b), (Role::Up, a)],
        _ => return None,
    };
    let others = columns.filter(|column| !clocks.contains(column) && !directions.contains(column));
    let key_column =
        others.max_by_key(|&column| (times[column][0].is_nan(), count_distinct(header, column)))?;
    roles.push((Role::Key, key_column));
    Some(roles)
}
