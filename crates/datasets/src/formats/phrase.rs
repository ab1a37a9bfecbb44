//! Tables with a row per entry of one fixed phrase.

use std::collections::BTreeMap;

use fed_keystrokes::Key;

use crate::generic::roles::RoleMapper;
use crate::generic::values::{is_mostly_true, sample_times};
use crate::normalize::normalize_word;
use crate::options::{FormatName, ReadOptions, Role};
use crate::parsed_file::{Format, ParseError, ParseResult};
use crate::reader::DatasetReader;
use crate::records::record::{Declaration, RecordKind};
use crate::source::text::TextFile;
use crate::table::column_name::ColumnName;
use crate::table::header::Header;
use crate::table::scan::read_table;
use crate::table::schema::{KeySource, PhraseKey};

const MIN_PHRASE_LENGTH: usize = 3;
const MAX_PHRASE_LENGTH: usize = 256;

/// Column names spell out the keys: `H.t,DD.t.i,UD.t.i,H.i`, as in CMU and KeyRecs.
pub(crate) struct CmuReader;

/// Column names number the keys: `k0_hold,k0_dd,k1_hold,k1_dd`, or `press-0,release-0,press-1`.
pub(crate) struct PositionalPhraseReader;

impl DatasetReader for CmuReader {
    fn get_name(&self) -> Option<FormatName> {
        Some(FormatName::Cmu)
    }

    fn matches_signature(&self, header: &Header, _: &ReadOptions) -> bool {
        parse_named_keys(header).is_some()
    }

    fn read_file(&self, _: &TextFile, header: &Header, options: &ReadOptions) -> ParseResult {
        let phrase = parse_named_keys(header).unwrap_or_default();
        read_phrase(header, phrase, RecordKind::Flights, options)
    }
}

impl DatasetReader for PositionalPhraseReader {
    fn get_name(&self) -> Option<FormatName> {
        Some(FormatName::Phrase)
    }

    fn matches_signature(&self, header: &Header, _: &ReadOptions) -> bool {
        find_numbered_columns(header).is_some()
    }

    fn read_file(&self, _: &TextFile, header: &Header, options: &ReadOptions) -> ParseResult {
        let (role, mut intervals, holds) =
            find_numbered_columns(header).unwrap_or((Role::Down, Vec::new(), Vec::new()));
        let is_absolute = role == Role::Down;
        if !is_absolute {
            remove_placeholder(header, &mut intervals, holds.len())?;
        }
        let phrase = holds
            .iter()
            .enumerate()
            .map(|(index, &hold_column)| PhraseKey {
                // The file does not name the keys, but a phrase profile needs them to be stable.
                key: Key(b'A' + (index % 26) as u8),
                interval_column: index
                    .checked_sub(usize::from(!is_absolute))
                    .map(|index| intervals[index]),
                hold_column,
                is_absolute,
            });
        let kind = if role == Role::Gap {
            RecordKind::Gaps
        } else {
            RecordKind::Flights
        };
        let (mut parsed, mut diagnostics) = read_phrase(header, phrase.collect(), kind, options)?;
        parsed.key_basis = None;
        (diagnostics.inferred).insert("the unnamed keys of a phrase as A, B, C and so on".into());
        Ok((parsed, diagnostics))
    }
}

/// The role of the columns that time the presses, those columns, and those of holds or releases.
fn find_numbered_columns(header: &Header) -> Option<(Role, Vec<usize>, Vec<usize>)> {
    let has_digit = |cell: &&String| cell.contains(|c: char| c.is_ascii_digit());
    (!header.is_data && header.cells.iter().filter(has_digit).count() >= 2 * MIN_PHRASE_LENGTH - 1)
        .then_some(())?;
    let role_pairs = [
        (Role::Flight, Role::Hold),
        (Role::Gap, Role::Hold),
        (Role::Down, Role::Up),
    ];
    role_pairs.into_iter().find_map(|(role, hold_role)| {
        let [presses, holds] = [role, hold_role].map(|role| list_numbered_columns(header, role));
        let is_complete = presses.len() == holds.len()
            || (presses.len() + 1 == holds.len() && role != Role::Down);
        let is_phrase =
            is_complete && (MIN_PHRASE_LENGTH..=MAX_PHRASE_LENGTH).contains(&holds.len());
        is_phrase.then_some((role, presses, holds))
    })
}

/// Where every key has an interval column, the one without a neighbour is a placeholder.
fn remove_placeholder(
    header: &Header,
    intervals: &mut Vec<usize>,
    key_count: usize,
) -> Result<(), ParseError> {
    let is_placeholder = |column| {
        let times = sample_times(header, column).into_iter();
        is_mostly_true(times.map(|time| time.is_nan() || time == 0.0 || time == -1.0))
    };
    if intervals.len() == key_count {
        let index = [0, key_count - 1]
            .into_iter()
            .find(|&index| is_placeholder(intervals[index]));
        let problem = "its intervals could lead from the previous key or to the next; delete the \
                       interval column of the first key or of the last";
        intervals.remove(index.ok_or_else(|| ParseError::Fatal(problem.into()))?);
    }
    match is_placeholder(intervals[0]) {
        true => Err(ParseError::Unusable(
            "a key of its phrase has no interval column".into(),
        )),
        false => Ok(()),
    }
}

fn read_phrase(
    header: &Header,
    phrase: Vec<PhraseKey>,
    kind: RecordKind,
    options: &ReadOptions,
) -> ParseResult {
    let mut declaration = Declaration::new(Format::FixedPhrase, kind, None);
    declaration.phrase_length = Some(phrase.len());
    let mapper = RoleMapper::new(header, &[], options);
    let schema = mapper.add_labels(declaration, KeySource::Phrase(phrase), [0; 2])?;
    read_table(header, &schema, options)
}

/// The columns whose names are a number and a name of `role`, in the order of the numbers.
fn list_numbered_columns(header: &Header, role: Role) -> Vec<usize> {
    let parse_number = |(column, cell): (usize, &String)| {
        let mut digit_runs = cell.split(|c: char| !c.is_ascii_digit());
        let number: usize = digit_runs.find(|run| !run.is_empty())?.parse().ok()?;
        let word = normalize_word(cell)
            .replace(|c: char| c.is_ascii_digit(), "")
            .replace("key", "");
        let word = word.trim_matches('k');
        let name = ColumnName::parse(if word == "h" { "hold" } else { word });
        name.get_rank(role).map(|_| (number, column))
    };
    let numbered = header.cells.iter().enumerate().filter_map(parse_number);
    numbered.collect::<BTreeMap<_, _>>().into_values().collect()
}

/// The keys in the order typed. The `DD` columns chain them, wherever those are in the header.
fn parse_named_keys(header: &Header) -> Option<Vec<PhraseKey>> {
    let (mut holds, mut flights) = (Vec::new(), Vec::new());
    for (column, name) in header
        .cells
        .iter()
        .enumerate()
        .filter(|(_, n)| n.contains('.'))
    {
        let name = name.trim().to_lowercase().replace("shift.", "");
        match name.split('.').collect::<Vec<_>>()[..] {
            // `hold_time.t` and `dd_key1_key2.DD.t.i` are nested JSON fields.
            ["h" | "hold" | "hold_time", key] => holds.push((key.to_owned(), column)),
            // How KeyRecs names a hold.
            ["du", key, same, ..] if key == same => holds.push((key.to_owned(), column)),
            ["dd", from, to, ..] | [_, "dd", from, to] => {
                flights.push((from.to_owned(), to.to_owned(), column))
            }
            _ => {}
        }
    }
    if flights.is_empty() || holds.len() != flights.len() + 1 || holds.len() > MAX_PHRASE_LENGTH {
        return None;
    }
    let count_arrivals = |key: &String| flights.iter().filter(|flight| flight.1 == *key).count();
    let count_holds = |key: &String| holds.iter().filter(|hold| hold.0 == *key).count();
    let first = holds
        .iter()
        .find(|(key, _)| count_holds(key) > count_arrivals(key))?;
    let (mut name, mut interval_column, mut phrase) = (first.0.clone(), None, Vec::new());
    loop {
        let (_, hold_column) = holds.remove(holds.iter().position(|hold| hold.0 == name)?);
        let key = Key::from_name(&name)?;
        phrase.push(PhraseKey {
            key,
            interval_column,
            hold_column,
            is_absolute: false,
        });
        if holds.is_empty() {
            return Some(phrase);
        }
        let (_, to, column) = flights.remove(flights.iter().position(|f| f.0 == name)?);
        (name, interval_column) = (to, Some(column));
    }
}
