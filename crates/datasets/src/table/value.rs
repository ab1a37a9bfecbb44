//! Numbers and timestamps. `str::parse` and `jiff` parse them; this module picks the locale.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::normalize::fold_width;
use crate::options::DateOrder;

const MARKS: [char; 2] = ['.', ','];
const GROUP_SEPARATORS: [char; 7] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];
const MISSING_VALUES: [&str; 9] = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"];

/// `strptime` patterns, each with its date order if day and month could be confused.
static TIMESTAMP_FORMATS: LazyLock<Vec<(String, Option<DateOrder>)>> = LazyLock::new(|| {
    let plain = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d %b %Y",
        "%d-%b-%Y",
        "%d %B %Y",
        "%b %d. %Y",
        "%B %d. %Y",
    ]
    .map(|date| (date, None));
    let month_first = ["%m/%d/%Y", "%m-%d-%Y"].map(|date| (date, Some(DateOrder::Mdy)));
    let day_first = ["%d/%m/%Y", "%d-%m-%Y"].map(|date| (date, Some(DateOrder::Dmy)));
    let dates = plain.into_iter().chain(month_first).chain(day_first);
    let dates =
        dates.flat_map(|(date, order)| [" ", "T", "_"].map(|s| (date.to_owned() + s, order)));
    let times =
        "%T%.f|%T%.f Z|%T%.f %:z|%T%.f %z|%T%.f %:::z|%T%.f UTC|%T%.f GMT|%I:%M:%S%.f %p|%T:%f";
    let dates = dates.chain([(String::new(), None)]);
    let with_times = |(date, order)| times.split('|').map(move |t| (format!("{date}{t}"), order));
    dates.flat_map(with_times).collect()
});

/// How to read the values that have two readings: `1,234`, `1.234` and `01/02/2024`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Locale {
    /// The index in [`MARKS`] of the thousands separator, if there is one.
    pub thousands_mark: Option<usize>,
    pub date_order: DateOrder,
}

/// What the values parsed so far show about their [`Locale`], as a set of bits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence(pub u16);

impl Evidence {
    pub const TIMESTAMP: u16 = 1;
    pub const AMBIGUOUS_DATE: u16 = 1 << 1;
    const INTEGER_BELOW_1000: u16 = 1 << 2;
    const INTEGER_FROM_1000: u16 = 1 << 3;
    /// Each of these is shifted by a [`DateOrder`] or by an index in [`MARKS`].
    const DATE_ORDER: u16 = 1 << 4;
    const AMBIGUOUS_MARK: u16 = 1 << 6;
    const DECIMAL_MARK: u16 = 1 << 8;
    const GROUPING_MARK: u16 = 1 << 10;

    pub fn contains(self, bits: u16) -> bool {
        self.0 & bits != 0
    }

    #[inline]
    fn add_integer(&mut self, integer: i64) {
        self.0 |= match integer {
            1..1000 => Self::INTEGER_BELOW_1000,
            1000.. => Self::INTEGER_FROM_1000,
            _ => 0,
        };
    }

    pub fn get_date_order(self) -> Option<DateOrder> {
        let mut orders = [DateOrder::Mdy, DateOrder::Dmy].into_iter();
        orders.find(|&order| self.contains(Self::DATE_ORDER << order as u16))
    }

    /// A mark separates thousands if it is never decimal, and it groups digits elsewhere, the other
    /// mark is decimal, or no plain integer reaches 1000.
    pub fn get_thousands_mark(self) -> Option<usize> {
        let has_small_integers_only =
            self.contains(Self::INTEGER_BELOW_1000) && !self.contains(Self::INTEGER_FROM_1000);
        (0..MARKS.len()).find(|&mark| {
            let proof = Self::GROUPING_MARK << mark | Self::DECIMAL_MARK << (1 - mark);
            self.contains(Self::AMBIGUOUS_MARK << mark)
                && !self.contains(Self::DECIMAL_MARK << mark)
                && (self.contains(proof) || has_small_integers_only)
        })
    }
}

#[derive(Default)]
pub(crate) struct ValueParser {
    locale: Locale,
    pub evidence: Evidence,
    /// The entry of [`TIMESTAMP_FORMATS`] that matched last.
    format_index: usize,
}

impl ValueParser {
    pub fn new(locale: Locale) -> Self {
        Self {
            locale,
            ..Self::default()
        }
    }

    /// A number, or a timestamp in milliseconds. NaN if the cell marks a missing value.
    #[inline]
    pub fn parse_time(&mut self, cell: &str) -> Option<f64> {
        if let Ok(integer) = cell.parse::<i64>() {
            self.evidence.add_integer(integer);
            return Some(integer as f64);
        }
        self.parse_non_integer(cell)
    }

    #[inline(never)]
    fn parse_non_integer(&mut self, cell: &str) -> Option<f64> {
        if let Some(time_ms) = parse_iso_timestamp(cell) {
            self.evidence.0 |= Evidence::TIMESTAMP;
            return Some(time_ms);
        }
        let bytes = cell.as_bytes();
        let has_point = |digit_count: usize| {
            bytes.len() > digit_count && bytes[bytes.len() - 1 - digit_count] == b'.'
        };
        let may_be_grouped = bytes.len() <= "-123.456".len() && has_point(3);
        match cell.parse::<f64>() {
            Ok(number) if number.is_finite() && !may_be_grouped => {
                match number as i64 as f64 != number || has_point(1) {
                    true => self.evidence.0 |= Evidence::DECIMAL_MARK,
                    false => self.evidence.add_integer(number as i64),
                }
                Some(number)
            }
            _ => self.parse_formatted(cell),
        }
    }

    fn parse_formatted(&mut self, cell: &str) -> Option<f64> {
        if let Some(narrow) = fold_width(cell) {
            return self.parse_time(&narrow);
        }
        let is_padding = |c: char| c.is_whitespace() || c == '"' || c == '\'';
        if cell.starts_with(is_padding) || cell.ends_with(is_padding) {
            return self.parse_time(cell.trim_matches(is_padding));
        }
        if cell.as_bytes().contains(&b':') {
            return self.parse_timestamp(cell);
        }
        let negated = (cell
            .strip_prefix(['-', '\u{2212}'])
            .or(cell.strip_suffix('-')))
        .or_else(|| cell.strip_prefix('(')?.strip_suffix(')'));
        let number = match negated {
            Some(magnitude) => self.parse_decimal(magnitude).map(|magnitude| -magnitude),
            None => self.parse_decimal(cell),
        };
        (number.filter(|number| number.is_finite()))
            .or_else(|| is_missing_value(cell).then_some(f64::NAN))
    }

    fn parse_decimal(&mut self, cell: &str) -> Option<f64> {
        let (mut whole, mut fraction, mut evidence) = (cell, "", 0);
        if let Some(index) = cell.bytes().rposition(|byte| byte == b'.' || byte == b',') {
            let (before, after) = (&cell[..index], &cell[index + 1..]);
            let mark = usize::from(cell.as_bytes()[index] == b',');
            let is_ambiguous = after.len() == 3 && index <= 3 && !before.starts_with('0');
            let is_grouped = is_ambiguous && self.locale.thousands_mark == Some(mark);
            evidence = if is_ambiguous {
                Evidence::AMBIGUOUS_MARK
            } else {
                Evidence::DECIMAL_MARK
            } << mark;
            if !is_grouped && let Ok(number) = cell.parse() {
                self.evidence.0 |= evidence;
                return Some(number);
            } else if before.contains(MARKS[mark]) {
                evidence = Evidence::GROUPING_MARK << mark;
            } else if !is_grouped {
                (whole, fraction) = (before, after);
            }
        }
        let mut groups = whole.split(GROUP_SEPARATORS);
        let mut plain = groups.next()?.to_owned();
        for group in groups {
            plain += Some(group).filter(|group| group.len() == 3)?;
        }
        if !fraction.is_empty() {
            plain = plain + "." + fraction;
        }
        plain.parse().ok().inspect(|_| self.evidence.0 |= evidence)
    }

    /// Milliseconds since 1970, or since midnight if there is no date.
    fn parse_timestamp(&mut self, cell: &str) -> Option<f64> {
        let mut format_indexes = [self.format_index]
            .into_iter()
            .chain(0..TIMESTAMP_FORMATS.len());
        let needs_normalizing = cell.bytes().any(|b| b == b',' || b.is_ascii_lowercase());
        let normalized = needs_normalizing.then(|| cell.replace(',', ".").to_ascii_uppercase());
        let cell = normalized.as_deref().unwrap_or(cell);
        let (index, fields) = format_indexes.find_map(|index| {
            let fields = strtime::parse(&TIMESTAMP_FORMATS[index].0, cell).ok()?;
            fields
                .year()
                .is_none_or(|year| year >= 1000)
                .then_some((index, fields))
        })?;
        self.format_index = index;
        self.evidence.0 |= Evidence::TIMESTAMP;
        let (mut month, mut day) = (fields.month().unwrap_or(1), fields.day().unwrap_or(1));
        match TIMESTAMP_FORMATS[index].1 {
            Some(order) if day > 12 => self.evidence.0 |= Evidence::DATE_ORDER << order as u16,
            Some(order) if day != month => {
                self.evidence.0 |= Evidence::AMBIGUOUS_DATE;
                if order != self.locale.date_order {
                    (month, day) = (day, month);
                }
            }
            _ => {}
        }
        let date = Date::new(fields.year().unwrap_or(1970), month, day).ok()?;
        Some(to_unix_ms(
            date.to_datetime(fields.to_time().ok()?),
            fields.offset(),
        ))
    }
}

/// ISO 8601 is by far the commonest spelling, and its parser is faster than `strptime`.
fn parse_iso_timestamp(cell: &str) -> Option<f64> {
    let pieces = (cell.as_bytes().get(4) == Some(&b'-'))
        .then(|| Pieces::parse(cell))?
        .ok()?;
    let datetime = pieces.date().to_datetime(pieces.time()?);
    Some(to_unix_ms(datetime, pieces.to_numeric_offset()))
}

fn to_unix_ms(datetime: DateTime, offset: Option<Offset>) -> f64 {
    const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let elapsed = datetime.duration_since(EPOCH);
    let seconds = elapsed.as_secs() - i64::from(offset.map_or(0, Offset::seconds));
    seconds as f64 * 1e3 + f64::from(elapsed.subsec_nanos()) / 1e6
}

pub(crate) fn is_missing_value(cell: &str) -> bool {
    MISSING_VALUES
        .iter()
        .any(|marker| marker.eq_ignore_ascii_case(cell))
}

/// The value of one cell, without the evidence of the others. `None` if it is missing.
pub(crate) fn parse_lone_time(cell: &str) -> Option<f64> {
    let time = cell
        .contains(char::is_numeric)
        .then(|| ValueParser::default().parse_time(cell));
    time.flatten()
}

/// Whether a spreadsheet has cut a long number to a few digits, as in `1.58E+12`.
pub(crate) fn is_rounded_number(cell: &str) -> bool {
    let parts = cell.trim().split_once(['E', 'e']);
    parts.is_some_and(|(mantissa, exponent)| {
        let is_long = exponent.starts_with('+') && exponent.parse().is_ok_and(|e: usize| e >= 9);
        is_long && mantissa.len() <= 8 && parse_lone_time(mantissa).is_some()
    })
}
