//! Rows of CSV and its relatives, as key loggers write them. `csv_core` parses every quoted cell.
//!
//! Loggers write `"`, `,` and even a line break as the name of a key, without quoting them. So
//! quotes count only where they give a row as many cells as the header has.

use std::ops::Range;

use crate::source::text::{LongLine, find_line};
use crate::table::line_parser::LineParser;
use crate::table::row::{Row, RowVisitor};

/// How far a quoted cell may extend beyond its line.
const MAX_QUOTED_BYTES: usize = 64 << 10;
#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub separator: u8,
    pub column_count: usize,
    pub key_column: Option<usize>,
    /// Each row is quoted whole, as a spreadsheet saves a table that it failed to split.
    pub is_wrapped: bool,
}

impl Dialect {
    pub fn scan_rows(
        &self,
        text: &str,
        span: Range<usize>,
        visit: RowVisitor,
    ) -> Result<usize, LongLine> {
        let (mut cells, mut parser) = (Vec::new(), LineParser::acquire(self.separator));
        let mut offset = span.start;
        while offset < span.end {
            let start = offset;
            let (mut line, mut next) = find_line(text, start)?;
            offset = next;
            let unwrapped = self.is_wrapped.then(|| unwrap_row(&text[line.clone()]));
            let text = unwrapped.as_deref().unwrap_or(text);
            if self.is_wrapped {
                (line, next) = (0..text.len(), text.len());
            }
            let has_quotes = split_literally(text, line.clone(), self.separator, &mut cells);
            let mut end = self.join_line_break(text, next, &mut cells)?;
            let mut quoted_row = None;
            if has_quotes
                && end == next
                && let Some(row_end) =
                    self.parse_quoted(text, line.start..next, &cells, &mut parser)?
            {
                (end, quoted_row) = (row_end, Some(parser.get_row()));
            }
            offset += end - next;
            if quoted_row.is_none() && cells.len() == self.column_count + 1 {
                self.join_split_key(text, &mut cells);
            }
            let cells = &cells;
            let row = quoted_row.unwrap_or(Row { text, cells });
            let is_blank = |cell: &str| cell.trim_ascii().is_empty();
            let is_wide = row.cells.len() > self.column_count;
            if is_wide && !row.iter_cells().skip(self.column_count).all(is_blank) {
                visit(start, Err("it has more cells than the header"));
            } else if !row.iter_cells().all(is_blank) {
                visit(start, Ok(row));
            }
        }
        parser.release();
        Ok(offset)
    }

    /// Parses the row that starts with `line`, and returns its end. `None` if its quotes are bare.
    fn parse_quoted(
        &self,
        text: &str,
        line: Range<usize>,
        literal_cells: &[Range<usize>],
        parser: &mut LineParser,
    ) -> Result<Option<usize>, LongLine> {
        let (bytes, expected) = (text.as_bytes(), self.column_count);
        if parser
            .parse_quoted(&bytes[line.clone()], line.end == bytes.len())
            .is_some()
        {
            let fits = parser.get_row().cells.len() == expected || literal_cells.len() != expected;
            return Ok(fits.then_some(line.end));
        }
        // A quote is open at the end of the line. It is bare if the next line is a row too.
        let next_line = &bytes[find_line(text, line.end)?.0];
        let next_cell_count = 1 + memchr::memchr_iter(self.separator, next_line).count();
        if literal_cells.len() >= expected && next_cell_count >= expected {
            return Ok(None);
        }
        let input = &bytes[line.start..bytes.len().min(line.end + MAX_QUOTED_BYTES)];
        let length = parser.parse_quoted(input, line.start + input.len() == bytes.len());
        let is_closed = |length: &usize| {
            let quote_count = memchr::memchr_iter(b'"', &input[..*length]).count();
            parser.get_row().cells.len() == expected && quote_count.is_multiple_of(2)
        };
        Ok(length.filter(is_closed).map(|length| line.start + length))
    }

    /// Joins a key that is the separator: bare, as Python prints it, or quoted beside a bare quote.
    fn join_split_key(&self, text: &str, cells: &mut Vec<Range<usize>>) {
        let is_split = |index: usize, halves: &[&str]| {
            let is_half = |cell: &Range<usize>| halves.contains(&text[cell.clone()].trim_end());
            cells[index..index + 2].iter().all(is_half)
        };
        let bare = self.key_column.filter(|&key| is_split(key, &["", "'"]));
        if let Some(index) = bare.or_else(|| (0..self.column_count).find(|&i| is_split(i, &["\""])))
        {
            cells[index].end = cells.remove(index + 1).end;
        }
    }

    /// Joins a row that has a line break as a cell, and returns the offset of the next row.
    #[inline]
    fn join_line_break(
        &self,
        text: &str,
        next: usize,
        cells: &mut Vec<Range<usize>>,
    ) -> Result<usize, LongLine> {
        if (2..self.column_count).contains(&cells.len())
            && text.as_bytes().get(next) == Some(&self.separator)
            && cells.last().is_some_and(Range::is_empty)
        {
            let (line, end) = find_line(text, next)?;
            let mut rest = Vec::new();
            split_literally(text, line, self.separator, &mut rest);
            if cells.len() + rest.len() == self.column_count + 1 {
                rest[0] = next - 1..next;
                cells.pop();
                cells.extend(rest);
                return Ok(end);
            }
        }
        Ok(next)
    }
}

/// Whether `line` is one quoted cell that holds a whole row.
pub(crate) fn is_wrapped_row(line: &str) -> bool {
    let inner = line.strip_prefix('"').map(|rest| rest.replace("\"\"", ""));
    inner.is_some_and(|inner| {
        !inner.trim_end_matches('"').contains('"') && inner.matches([',', ';', '\t']).count() >= 2
    })
}

/// Some loggers put the line break inside the quotes, so a row can start with `","`.
pub(crate) fn unwrap_row(line: &str) -> String {
    let row = line.strip_prefix("\",\"").or(line.strip_prefix('"'));
    let row = row.unwrap_or(line);
    row.strip_suffix('"').unwrap_or(row).replace("\"\"", "\"")
}

/// The cells of one line, before the number of columns is known.
pub(crate) fn split_header(line: &str, separator: u8) -> Vec<String> {
    let (mut parser, mut cells) = (LineParser::acquire(separator), Vec::new());
    let is_quoted = split_literally(line, 0..line.len(), separator, &mut cells)
        && parser.parse_quoted(line.as_bytes(), true).is_some();
    let (text, cells) = (line, &cells);
    let row = if is_quoted {
        parser.get_row()
    } else {
        Row { text, cells }
    };
    let header = row.iter_cells().map(str::to_owned).collect();
    parser.release();
    header
}

/// Splits at every separator, and returns whether a cell starts with a quote. `csv_core` with quoting
/// off gives the same cells, at twice the cost.
#[inline]
fn split_literally(
    text: &str,
    line: Range<usize>,
    separator: u8,
    cells: &mut Vec<Range<usize>>,
) -> bool {
    let (mut start, mut has_quotes) = (line.start, false);
    cells.clear();
    for cell in text.as_bytes()[line].split(|&byte| byte == separator) {
        has_quotes |= cell.first() == Some(&b'"');
        // A run of spaces is one separator.
        if separator != b' ' || !cell.is_empty() {
            cells.push(start..start + cell.len());
        }
        start += cell.len() + 1;
    }
    has_quotes
}
