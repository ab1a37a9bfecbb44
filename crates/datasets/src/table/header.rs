//! The lines that could be a table's header, each with a separator. Titles may precede the real one.

use std::cell::OnceCell;

use crate::source::text::{TextFile, find_line};
use crate::table::column_name::ColumnName;
use crate::table::delimited::{Dialect, is_wrapped_row, split_header, unwrap_row};
use crate::table::json;
use crate::table::syntax::Syntax;
use crate::table::value::parse_lone_time;

const SEPARATORS: [u8; 5] = [b',', b'\t', b';', b'|', b' '];
const MAX_TITLE_LINES: usize = 30;
const MAX_COLUMN_COUNT: usize = 2048;
const SAMPLE_LINE_COUNT: usize = 40;

/// One of a file's first lines, split at one candidate separator; or the fields of JSON records.
pub struct Header<'a> {
    pub file: &'a TextFile<'a>,
    pub line: &'a str,
    pub cells: Vec<String>,
    /// One for each cell. All are empty if `is_data`.
    pub(crate) names: Vec<ColumnName>,
    /// Whether the line is the first row of a table without a header.
    pub is_data: bool,
    pub(crate) body_offset: usize,
    pub(crate) syntax: Syntax,
    sample: OnceCell<Vec<Vec<String>>>,
}

impl<'a> Header<'a> {
    pub(crate) fn list_candidates(file: &'a TextFile) -> impl Iterator<Item = Header<'a>> {
        let text = file.head.as_str();
        let json_header = json::list_field_names(text)
            .map(|names| Header::new(file, "", names.clone(), 0, Syntax::Json(names)));
        let line_limit = MAX_TITLE_LINES * usize::from(json_header.is_none());
        let mut offset = 0;
        let lines = text.split_inclusive('\n').map(move |line| {
            offset += line.len();
            (offset - line.len(), line)
        });
        let lines = lines.filter(|(_, line)| !line.trim_ascii().is_empty());
        let delimited = lines.take(line_limit).flat_map(move |(start, line)| {
            // The comma is always tried, so that each line is a candidate for formats without cells.
            let is_used = move |s: &u8| *s == b',' || line.as_bytes().contains(s);
            let separators = SEPARATORS.into_iter().filter(is_used);
            separators.filter_map(move |separator| Header::split_line(file, start, separator))
        });
        json_header.into_iter().chain(delimited)
    }

    fn split_line(file: &'a TextFile, start: usize, separator: u8) -> Option<Self> {
        let text = file.head.as_str();
        // XML and JSON documents can be one long line, whose start is enough for a signature.
        let long_line = || (start..text.floor_char_boundary(start + 1024), text.len());
        let (line, next) = find_line(text, start).unwrap_or_else(|_| long_line());
        let line = &text[line];
        let next_line = text[next..].lines().next().unwrap_or_default();
        let is_wrapped = is_wrapped_row(line) && is_wrapped_row(next_line);
        let [mut cells, next_cells] = [line, next_line].map(|line| match is_wrapped {
            true => split_header(&unwrap_row(line), separator),
            false => split_header(line, separator),
        });
        // Either the header or the rows may end in a separator.
        let ends_blank = |cells: &[String]| cells.last().is_some_and(|c| c.trim().is_empty());
        if cells.len() == next_cells.len() + 1 && ends_blank(&cells) {
            cells.pop();
        } else if next_cells.len() == cells.len() + 1 && ends_blank(&next_cells) {
            cells.push(String::new());
        }
        if cells.len() > MAX_COLUMN_COUNT {
            cells.clear();
        }
        let syntax = Syntax::Delimited(Dialect {
            separator,
            column_count: cells.len(),
            key_column: None,
            is_wrapped,
        });
        let mut header = Header::new(file, line, cells, next, syntax);
        // Keys and directions have names such as `t` and `down`, but no row has three.
        let known_count = header.names.iter().filter(|name| name.is_known()).count();
        if known_count < 3 && header.cells.iter().any(|c| parse_lone_time(c).is_some()) {
            (header.is_data, header.body_offset) = (true, start);
            header.names.fill_with(|| ColumnName::parse(""));
            // A title can hold a number too, but the rows below it have another length.
            let full_count = header
                .get_sample()
                .iter()
                .filter(|row| row.len() == header.cells.len());
            let line_count = text[start..]
                .lines()
                .take(SAMPLE_LINE_COUNT)
                .filter(|l| l.contains(char::is_alphanumeric))
                .count();
            (full_count.count() * 2 > line_count).then_some(())?;
            while header.cells.len() > 1
                && header
                    .sample_column(header.cells.len() - 1)
                    .all(str::is_empty)
            {
                header.cells.pop();
                header.names.pop();
            }
        }
        Some(header)
    }

    fn new(
        file: &'a TextFile,
        line: &'a str,
        cells: Vec<String>,
        body_offset: usize,
        syntax: Syntax,
    ) -> Self {
        Header {
            file,
            line,
            names: cells.iter().map(|cell| ColumnName::parse(cell)).collect(),
            cells,
            is_data: false,
            body_offset,
            syntax,
            sample: OnceCell::new(),
        }
    }

    pub fn is_json(&self) -> bool {
        matches!(self.syntax, Syntax::Json(_))
    }

    /// The column whose name, in lower case and without separators or a unit, is `word`.
    pub fn find_column(&self, word: &str) -> Option<usize> {
        self.names.iter().position(|name| name.word == word)
    }

    /// The first few rows.
    pub fn get_sample(&self) -> &[Vec<String>] {
        self.sample.get_or_init(|| {
            let (text, start) = (&self.file.head, self.body_offset);
            let lines = text[start..].split_inclusive('\n').take(SAMPLE_LINE_COUNT);
            let span = start..start + lines.map(str::len).sum::<usize>();
            let mut rows = Vec::new();
            // A line that is too long is refused when the whole file is read.
            let _ = self.syntax.scan_rows(text, span, &mut |_, row| {
                rows.extend(row.map(|row| row.iter_cells().map(str::to_owned).collect()));
            });
            rows
        })
    }

    /// The cells of `column` in [`Header::get_sample`], with an empty one for a short row.
    pub fn sample_column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        let rows = self.get_sample().iter();
        rows.map(move |row| row.get(column).map_or("", |cell| cell.trim()))
    }
}
