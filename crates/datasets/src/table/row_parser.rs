//! Turns rows into records, grouped by user and session.

use rustc_hash::FxHashMap;

use crate::normalize::normalize_name;
use crate::parsed_file::Format;
use crate::records::key_cell::{KeyCell, KeyForm};
use crate::records::record::{Batch, EventType, GroupKey, Record, RecordKind};
use crate::table::row::Row;
use crate::table::schema::{KeySource, PhraseKey, Schema};
use crate::table::value::{ValueParser, is_missing_value, is_rounded_number};

/// A file has few distinct words for keys and directions, unless it is something else.
const MAX_CACHED_WORDS: usize = 4096;
/// What spreadsheets and their users write at the start or the end of a summary row's label.
const SUMMARY_WORDS: &str = "total totals subtotal sum average mean median summe gesamt \
                             gesamtergebnis somme totaal totale итого 合计 合計";
const EMPTY_ROW: &str = "it has no values";
const SUMMARY_ROW: &str = "it is a summary row, such as a total";

pub(crate) struct RowParser<'a> {
    pub batch: Batch,
    pub values: ValueParser,
    /// Why the whole file must be refused.
    pub refusal: Option<String>,
    schema: &'a Schema,
    /// The group of the last row, and that row's user and session cells by column.
    group_index: Option<usize>,
    label_cells: Vec<(usize, String)>,
    key_cache: FxHashMap<u128, KeyCell>,
    event_type_cache: FxHashMap<u128, Option<EventType>>,
}

impl<'a> RowParser<'a> {
    pub fn new(schema: &'a Schema, values: ValueParser) -> Self {
        RowParser {
            batch: Batch::default(),
            values,
            refusal: None,
            schema,
            group_index: None,
            label_cells: (schema.user_column.iter().chain(&schema.session_columns))
                .map(|&column| (column, String::new()))
                .collect(),
            key_cache: FxHashMap::default(),
            event_type_cache: FxHashMap::default(),
        }
    }

    /// Adds a row to the batch, or returns why it is malformed.
    pub fn parse_row(&mut self, row: Row) -> Result<(), &'static str> {
        let (kind, columns) = (self.schema.declaration.kind, self.schema.value_columns);
        let (cell, parse_key) = match self.schema.keys {
            KeySource::Phrase(ref phrase) => return self.parse_phrase(row, phrase),
            KeySource::Column {
                index,
                fallback_index,
                parse_key,
            } => match (row.get_cell(index)?, fallback_index) {
                ("", Some(fallback_index)) => (row.get_cell(fallback_index)?, parse_key),
                (cell, _) => (cell, parse_key),
            },
        };
        let mut event_type = EventType::Down;
        if kind == RecordKind::Events {
            let cell = row.get_cell(columns[1])?;
            event_type = parse_cached(&mut self.event_type_cache, cell, EventType::parse)
                .ok_or("the direction is neither down nor up")?;
        }
        let key = match cell.as_bytes() {
            [b'0'..=b'9', _, ..] if let Ok(code) = cell.parse() => KeyCell::from_number(code),
            _ => parse_cached(&mut self.key_cache, cell, parse_key),
        };
        if key.form == KeyForm::Mouse || event_type == EventType::Other {
            self.batch.non_key_count += 1;
            return Ok(());
        }
        if key.form == KeyForm::Unknown && row.iter_cells().any(is_summary_label) {
            return Err(SUMMARY_ROW);
        }
        if self.schema.declaration.format == Format::Lsia && !(key.is_number() && key.code < 256) {
            return Err("the key is not a code from 0 to 255");
        }
        let first = self.parse_time(row, columns[0])?;
        if first.is_nan() && kind.has_clock() {
            return Err("the time is missing");
        }
        // neuroQWERTY's recorder writes such a row for a key that was down before it started.
        if first < 0.0 && self.schema.declaration.format == Format::NeuroQwerty {
            return Err("the press precedes the recording");
        }
        let second = match kind {
            RecordKind::Events | RecordKind::Presses => f64::NAN,
            _ => self.parse_time(row, columns[1])?,
        };
        if !kind.has_clock()
            && cell.is_empty()
            && self.group_index.is_some()
            && self.is_new_group(row)
        {
            return Err("the key is missing");
        }
        if first.is_nan() && second.is_nan() && is_missing_value(cell) {
            return Err(EMPTY_ROW);
        }
        let record = Record::new(key, event_type, [first, second]);
        self.select_group(row)?.push(record);
        Ok(())
    }

    fn parse_phrase(&mut self, row: Row, phrase: &[PhraseKey]) -> Result<(), &'static str> {
        // Where the first cell is the user, `select_group` checks it.
        if self.schema.user_column != Some(0) && is_summary_label(row.get_cell(0)?) {
            return Err(SUMMARY_ROW);
        }
        let mut records = Vec::with_capacity(phrase.len());
        let mut previous_down = f64::NAN;
        for key in phrase {
            let interval = key
                .interval_column
                .map(|column| self.parse_time(row, column));
            let hold = self.parse_time(row, key.hold_column)?;
            let mut values = [interval.unwrap_or(Ok(f64::NAN))?, hold];
            if key.is_absolute {
                let [down, up] = values;
                values = [
                    down - std::mem::replace(&mut previous_down, down),
                    up - down,
                ];
            }
            records.push(Record::new(key.key.into(), EventType::Down, values));
        }
        if records.iter().all(|record| record.second.is_nan()) {
            return Err(EMPTY_ROW);
        }
        self.select_group(row)?.append(&mut records);
        Ok(())
    }

    #[inline]
    fn parse_time(&mut self, row: Row, column: usize) -> Result<f64, &'static str> {
        let time = self.values.parse_time(row.get_cell(column)?);
        time.ok_or("a time is neither a number nor a timestamp like 2024-12-31 23:59:59.999")
    }

    #[inline]
    fn is_new_group(&self, row: Row) -> bool {
        let mut pairs = self.label_cells.iter();
        pairs.any(|(column, cell)| row.get_cell(*column) != Ok(cell))
    }

    fn select_group(&mut self, row: Row) -> Result<&mut Vec<Record>, &'static str> {
        for column in &self.schema.unassigned_user_columns {
            let cell = row.get_cell(column.index).unwrap_or_default().trim();
            let is_other = !cell.is_empty() && cell != column.first_value && self.refusal.is_none();
            if is_other && normalize_name(cell) != normalize_name(&column.first_value) {
                self.refusal = Some(column.refusal.clone());
            }
        }
        if let Some(index) = self.group_index.filter(|_| !self.is_new_group(row)) {
            return Ok(&mut self.batch.groups[index]);
        }
        let cells = self
            .label_cells
            .iter()
            .map(|(column, _)| row.get_cell(*column));
        let cells = cells.collect::<Result<Vec<_>, _>>()?;
        let (user, sessions) = cells.split_at(self.schema.user_column.iter().len());
        match user.first().map(|name| name.trim()) {
            Some(name) if !name.is_empty() && self.label_cells[0].1 == name => {}
            // Spreadsheets write `#REF!` or `#NAME?`. `Na` and `Nan` are names too.
            Some(name)
                if name.starts_with('#') && name.ends_with(['!', '?'])
                    || is_missing_value(name) && !["Na", "Nan", "na", "NA"].contains(&name) =>
            {
                return Err("the user is missing");
            }
            // Two names could differ only in the bytes that were lost.
            Some(name) if name.contains('\u{fffd}') => return Err("the user's name is not UTF-8"),
            Some(name) if is_summary_label(name) => return Err(SUMMARY_ROW),
            Some(name) if is_rounded_number(name) => {
                let refusal = "a spreadsheet has rounded the users' IDs, so different users may \
                               share one; export the original data with that column as text";
                self.refusal = Some(refusal.into());
            }
            _ => {}
        }
        let label = GroupKey::new(user.first().copied(), sessions);
        let index = self.batch.find_group(label, user.first().copied());
        self.group_index = Some(index);
        for ((_, stored), cell) in self.label_cells.iter_mut().zip(cells) {
            cell.clone_into(stored);
        }
        Ok(&mut self.batch.groups[index])
    }
}

/// `Total`, `Grand Total`, `ana Average`, `Total général`.
fn is_summary_label(cell: &str) -> bool {
    let mut words = cell
        .split_whitespace()
        .map(|word| word.trim_end_matches(':'));
    let is_summary_word = |word: &str| {
        word.len() >= 3 && !word.ends_with(|c: char| c.is_ascii_digit()) && {
            let word = word.to_lowercase();
            SUMMARY_WORDS.split(' ').any(|known| known == word)
        }
    };
    words.clone().count() <= 2 && words.any(is_summary_word)
}

/// Parses each short word once. Packed into an integer, it is faster to look up than a string.
#[inline]
fn parse_cached<T: Copy>(cache: &mut FxHashMap<u128, T>, word: &str, parse: fn(&str) -> T) -> T {
    if word.len() >= size_of::<u128>() || cache.len() >= MAX_CACHED_WORDS {
        return parse(word);
    }
    let mut bytes = [word.len() as u8; size_of::<u128>()];
    bytes[..word.len()].copy_from_slice(word.as_bytes());
    let packed = u128::from_le_bytes(bytes);
    match cache.get(&packed) {
        Some(value) => *value,
        None => *cache.entry(packed).or_insert(parse(word)),
    }
}
