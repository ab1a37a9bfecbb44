//! The unit of each time column, and whether 0 or 1 is down. What is not stated, or is stated but
//! implausible, is taken from the only reading that gives human typing.

use std::ops::RangeInclusive;

use strum::VariantArray;

use crate::diagnostics::Diagnostics;
use crate::options::{ReadOptions, TimeUnit, get_flag_value};
use crate::parsed_file::ParseError;
use crate::records::record::{Declaration, EventType, Record, RecordKind};

/// The ranges of users' medians.
const HOLD_MS: RangeInclusive<f64> = 15.0..=600.0;
const FLIGHT_MS: RangeInclusive<f64> = 40.0..=2000.0;
const GAP_MS: RangeInclusive<f64> = 5.0..=2000.0;
/// With the directions swapped, a "hold" lasts until the key's next use, many flights later.
const MAX_FLIGHTS_PER_HOLD: f64 = 2.5;
const SAMPLED_RECORD_COUNT: usize = 4000;

#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// Milliseconds in one unit of each of a record's values.
    pub scales: [f64; 2],
    pub down_value: u8,
    pub has_releases: bool,
}

/// Medians in the file's units, with one value as down.
#[derive(Clone, Copy)]
struct Medians {
    down_value: u8,
    hold: Option<f64>,
    flight: Option<f64>,
}

pub(crate) fn infer_timing(
    runs: &[&[Record]],
    declaration: &Declaration,
    has_timestamps: bool,
    options: &ReadOptions,
    diagnostics: &mut Diagnostics,
) -> Result<Timing, ParseError> {
    let Declaration { kind, units, .. } = *declaration;
    let has_event = |is_match: fn(EventType) -> bool| {
        let has_match = |run: &&[Record]| run.iter().any(|record| is_match(record.event_type));
        kind == RecordKind::Events && runs.iter().any(has_match)
    };
    let has_flags = has_event(|event| matches!(event, EventType::Flag(_)));
    let has_releases = match kind {
        RecordKind::Events => has_flags || has_event(|event| event == EventType::Up),
        _ => kind != RecordKind::Presses,
    };
    // Where `down` and `up` differ in their stated units, `up` is converted to that of `down`.
    let up_scale = match (kind, units) {
        (RecordKind::DownUp, [Some(down), Some(up)]) => up.to_ms() / down.to_ms(),
        _ => 1.0,
    };
    let measure_with = |down_value| compute_medians(runs, kind, down_value, up_scale);
    let is_direction_unknown = has_flags && options.down_value.is_none();
    let hypotheses: Vec<_> = match is_direction_unknown {
        true => (0..=1)
            .map(measure_with)
            .filter(Medians::has_short_holds)
            .collect(),
        false => vec![measure_with(options.down_value.unwrap_or(0))],
    };

    // The unit of holds comes first, since they vary least between users.
    let is_calendar = has_timestamps && !kind.has_hold();
    let stated_unit = if kind.has_hold() {
        units[1]
    } else {
        units[0].or(units[1])
    };
    let expected_unit = match is_calendar {
        true => options.time_unit.or(stated_unit).map(|_| TimeUnit::Ms),
        false => options.time_unit.or(stated_unit),
    };
    let combine = |units: &[TimeUnit]| -> Vec<(Medians, TimeUnit)> {
        let pairs = hypotheses
            .iter()
            .map(|&p| units.iter().map(move |&unit| (p, unit)));
        pairs.flatten().collect()
    };
    let mut candidates = match options.time_unit {
        _ if is_calendar => combine(&[TimeUnit::Ms]),
        Some(unit) => combine(&[unit]),
        None => combine(TimeUnit::VARIANTS),
    };
    let has_plausible_flights =
        |&(medians, unit): &(Medians, _)| is_within(&FLIGHT_MS, medians.flight, unit);
    candidates.retain(|candidate| match has_releases {
        true => is_within(&HOLD_MS, candidate.0.hold, candidate.1),
        false => has_plausible_flights(candidate),
    });
    retain_if_any(&mut candidates, |candidate| {
        Some(candidate.1) == expected_unit
    });
    retain_if_any(&mut candidates, has_plausible_flights);
    retain_if_any(&mut candidates, |candidate| {
        Some(candidate.0.down_value) == declaration.down_value
    });
    if candidates.is_empty() {
        // An implausible sample is still read where its unit is known, so that `verify` can say why.
        candidates = combine(expected_unit.as_slice());
    }
    let (medians, unit) = match candidates[..] {
        [candidate] => candidate,
        [] => {
            return Err(reject_implausible(
                hypotheses.is_empty(),
                is_calendar,
                has_releases,
            ));
        }
        _ => return Err(reject_ambiguous(&candidates)),
    };
    let mut note = |inference| diagnostics.inferred.insert(inference);
    if is_direction_unknown && declaration.down_value != Some(medians.down_value) {
        note(format!("{} as down", medians.down_value));
    }
    if !is_calendar && expected_unit != Some(unit) {
        note(format!("times in {}", unit.get_name()));
    }
    let mut scales = [unit.to_ms(), unit.to_ms() * up_scale];
    if kind.has_hold() {
        // One stated unit that proved wrong for holds is wrong for the other column too.
        let default_unit = units[0].filter(|_| units[0] != units[1]).unwrap_or(unit);
        let first_unit = match has_timestamps {
            true => TimeUnit::Ms,
            false => infer_first_unit(medians.flight, kind, default_unit),
        };
        if !has_timestamps && first_unit != default_unit {
            let column = if kind == RecordKind::DownHold {
                "the clock"
            } else {
                "flights"
            };
            note(format!("{column} in {}", first_unit.get_name()));
        }
        scales[0] = first_unit.to_ms();
    }
    Ok(Timing {
        scales,
        down_value: medians.down_value,
        has_releases,
    })
}

/// Keeps only the items that satisfy `predicate`, if there are any.
fn retain_if_any<T>(items: &mut Vec<T>, predicate: impl Fn(&T) -> bool) {
    if items.iter().any(&predicate) {
        items.retain(predicate);
    }
}

/// A table can give holds in milliseconds beside a clock or flights in seconds.
fn infer_first_unit(median: Option<f64>, kind: RecordKind, default_unit: TimeUnit) -> TimeUnit {
    let range = if kind == RecordKind::Gaps {
        GAP_MS
    } else {
        FLIGHT_MS
    };
    // A median of exactly 1 or 2 is a paste in milliseconds, not typing in seconds.
    let seconds = median
        .filter(|median| median.fract() > 0.0)
        .map(|_| TimeUnit::S);
    let others = [TimeUnit::Ms, TimeUnit::Us, TimeUnit::Ns];
    let mut units = [default_unit].into_iter().chain(seconds).chain(others);
    units
        .find(|&unit| is_within(&range, median, unit))
        .unwrap_or(default_unit)
}

fn is_within(range_ms: &RangeInclusive<f64>, time: Option<f64>, unit: TimeUnit) -> bool {
    time.is_some_and(|time| range_ms.contains(&(time * unit.to_ms())))
}

impl Medians {
    fn has_short_holds(&self) -> bool {
        let max_hold = self
            .flight
            .map_or(f64::INFINITY, |flight| MAX_FLIGHTS_PER_HOLD * flight);
        self.hold.is_some_and(|hold| hold <= max_hold)
    }
}

fn compute_medians(runs: &[&[Record]], kind: RecordKind, down_value: u8, up_scale: f64) -> Medians {
    let (mut holds, mut flights) = (Vec::new(), Vec::new());
    let (mut remaining_count, mut down_count) = (SAMPLED_RECORD_COUNT, 0);
    for run in runs {
        let records = &run[..run.len().min(remaining_count)];
        remaining_count -= records.len();
        if records.is_empty() || !kind.has_clock() {
            holds.extend(records.iter().map(|record| record.second));
            flights.extend(records.iter().map(|record| record.first));
            continue;
        }
        let mut down_times = [None; 256];
        let mut previous = None;
        for record in records {
            let key = record.key.get_key();
            let down_time = &mut down_times[usize::from(key.0)];
            if !record.event_type.is_down(down_value) {
                holds.extend(down_time.take().map(|down| record.first - down));
            } else if down_time.is_none() || previous.is_none_or(|(previous, _)| previous != key) {
                down_count += 1;
                flights.extend(previous.map(|(_, down)| record.first - down));
                previous = Some((key, record.first));
                match kind {
                    RecordKind::Events => *down_time = Some(record.first),
                    RecordKind::DownUp => holds.push(record.second * up_scale - record.first),
                    _ => holds.push(record.second),
                }
            }
        }
    }
    let is_mostly_released = holds.len() * 2 >= down_count;
    Medians {
        down_value,
        hold: compute_median(holds).filter(|_| is_mostly_released),
        flight: compute_median(flights),
    }
}

/// The median of the positive times.
pub(crate) fn compute_median(mut times: Vec<f64>) -> Option<f64> {
    times.retain(|&time| time > 0.0);
    let middle = times.len().checked_sub(1)? / 2;
    // Positive floats are ordered as their bits are.
    Some(
        *times
            .select_nth_unstable_by_key(middle, |time| time.to_bits())
            .1,
    )
}

fn reject_implausible(
    is_direction_wrong: bool,
    is_calendar: bool,
    has_releases: bool,
) -> ParseError {
    let times = if has_releases { "holds" } else { "flights" };
    ParseError::Unusable(if is_direction_wrong {
        "neither 0 nor 1 as down gives plausible holds; add --down-value 0 or --down-value 1".into()
    } else if is_calendar {
        format!(
            "its timestamps give no plausible {times}: they need milliseconds; add --time-unit ms \
             --skip-checks to read it anyway"
        )
    } else {
        format!("no unit of time gives plausible {times}; add --time-unit s, ms, us, ticks or ns")
    })
}

fn reject_ambiguous(candidates: &[(Medians, TimeUnit)]) -> ParseError {
    let has_two_directions = candidates
        .iter()
        .any(|candidate| candidate.0.down_value != candidates[0].0.down_value);
    let has_two_units = candidates
        .iter()
        .any(|candidate| candidate.1 != candidates[0].1);
    let flags = candidates.iter().map(|(medians, unit)| {
        let direction = has_two_directions.then(|| format!("--down-value {}", medians.down_value));
        let unit = has_two_units.then(|| format!("--time-unit {}", get_flag_value(unit)));
        Vec::from_iter(direction.into_iter().chain(unit)).join(" ")
    });
    let flags = flags.collect::<Vec<_>>().join(" or ");
    ParseError::Fatal(format!(
        "more than one reading gives plausible times; add {flags}"
    ))
}
