//! Reads all rows of a table into a [`SampleBuilder`]. A window's rows are parsed on all cores.

use std::ops::Range;

use rayon::prelude::*;

use crate::options::ReadOptions;
use crate::parsed_file::{ParseError, ParseResult};
use crate::records::builder::{SampleBuilder, build_samples};
use crate::source::text::{LongLine, Window};
use crate::table::header::Header;
use crate::table::row_parser::RowParser;
use crate::table::schema::{KeySource, Schema};
use crate::table::syntax::Syntax;
use crate::table::value::{Evidence, Locale, ValueParser};

const CHUNK_BYTES: usize = 256 << 10;

struct Chunk<'a> {
    span: Range<usize>,
    parser: RowParser<'a>,
}

struct TableScan<'a> {
    schema: &'a Schema,
    syntax: Syntax,
    options: &'a ReadOptions,
    locale: Locale,
    evidence: Evidence,
}

pub(crate) fn read_table(header: &Header, schema: &Schema, options: &ReadOptions) -> ParseResult {
    let mut scan = TableScan {
        schema,
        syntax: header.syntax.clone(),
        options,
        locale: Locale::default(),
        evidence: Evidence::default(),
    };
    if let (Syntax::Delimited(dialect), KeySource::Column { index, .. }) =
        (&mut scan.syntax, &schema.keys)
    {
        dialect.key_column = Some(*index);
    }
    scan.locale = scan.infer_locale();
    build_samples(header.file, &schema.declaration, options, &mut |builder| {
        // Evidence only accumulates, so the locale changes a few times at most.
        loop {
            let locale = scan.locale;
            let mut visit = |window: &Window| scan.read_window(window, builder);
            let result = header.file.visit_windows(header.body_offset, &mut visit);
            if scan.locale == locale {
                break result?;
            }
            builder.reset();
        }
        let is_order_known = options
            .date_order
            .or(scan.evidence.get_date_order())
            .is_some();
        if scan.evidence.contains(Evidence::AMBIGUOUS_DATE) && !is_order_known {
            let problem = "its dates could begin with the month or with the day; add \
                           --date-order mdy or --date-order dmy";
            return Err(ParseError::Fatal(problem.into()));
        }
        if scan.locale.thousands_mark.is_some() {
            builder.note_inference("numbers with thousands separators");
        }
        Ok(())
    })
}

impl<'a> TableScan<'a> {
    fn infer_locale(&self) -> Locale {
        let date_order = self.options.date_order.or(self.evidence.get_date_order());
        Locale {
            thousands_mark: self.evidence.get_thousands_mark(),
            date_order: date_order.unwrap_or_default(),
        }
    }

    /// Fails, with `self.locale` changed, if the window shows that the file must be read again.
    fn read_window(
        &mut self,
        window: &Window,
        builder: &mut SampleBuilder,
    ) -> Result<usize, ParseError> {
        let parse_chunk = |span| self.parse_chunk(window.text, span);
        let chunks: Vec<_> = match &split_span(window)[..] {
            [span] => vec![parse_chunk(span.clone())],
            spans => spans.par_iter().cloned().map(parse_chunk).collect(),
        };
        let (mut offset, mut evidence) = (window.span.start, self.evidence);
        for chunk in chunks {
            let chunk = chunk.and_then(|chunk| match chunk.span.start == offset {
                true => Ok(chunk),
                // A quoted cell continued from the chunk before, so this one started inside a row.
                false => parse_chunk(offset..chunk.span.end),
            });
            let Chunk { span, parser } = chunk.map_err(|line| window.reject_long_line(line))?;
            if let Some(refusal) = parser.refusal {
                return Err(ParseError::Fatal(refusal));
            }
            offset = span.end;
            evidence.0 |= parser.values.evidence.0;
            builder.add_batch(parser.batch, &|offset| window.get_line_number(offset));
        }
        self.evidence = evidence;
        let locale = self.infer_locale();
        if std::mem::replace(&mut self.locale, locale) != locale {
            return Err(ParseError::Reread);
        }
        builder.has_timestamps = evidence.contains(Evidence::TIMESTAMP);
        builder.flush_if_full()?;
        Ok(offset)
    }

    fn parse_chunk(&self, text: &str, span: Range<usize>) -> Result<Chunk<'a>, LongLine> {
        let mut parser = RowParser::new(self.schema, ValueParser::new(self.locale));
        let end = self
            .syntax
            .scan_rows(text, span.clone(), &mut |offset, row| {
                let result = row.and_then(|row| parser.parse_row(row));
                // `#` also names a key, so a line is a comment only if it is not a valid row.
                if result.is_ok() || !is_comment(&text[offset..]) {
                    parser.batch.count_row(offset, result);
                }
            })?;
        let span = span.start..end;
        Ok(Chunk { span, parser })
    }
}

/// A spreadsheet's error value, such as `#REF!`, does not start a comment.
fn is_comment(line: &str) -> bool {
    let is_error_value = || {
        ["#REF!", "#N/A", "#NAME?", "#VALUE!"]
            .iter()
            .any(|value| line.starts_with(value))
    };
    line.starts_with('#') && !is_error_value()
}

/// Splits the window's span at line starts.
fn split_span(window: &Window) -> Vec<Range<usize>> {
    let bytes = &window.text.as_bytes()[..window.span.end];
    let (mut spans, mut start) = (Vec::new(), window.span.start);
    while start < bytes.len() {
        let min_end = bytes.len().min(start + CHUNK_BYTES);
        let line_end = memchr::memchr(b'\n', &bytes[min_end..]);
        let end = line_end.map_or(bytes.len(), |index| min_end + index + 1);
        spans.push(std::mem::replace(&mut start, end)..end);
    }
    spans
}
