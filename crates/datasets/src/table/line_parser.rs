//! `csv_core`'s reader for one row at a time.

use std::cell::RefCell;
use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};

use crate::table::row::Row;

thread_local! {
    /// Building a reader takes longer than parsing a small file.
    static IDLE_PARSERS: RefCell<Vec<LineParser>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct LineParser {
    separator: u8,
    reader: Box<Reader>,
    output: Vec<u8>,
    ends: Vec<usize>,
    /// The cells of the last quoted row, in `output`.
    cells: Vec<Range<usize>>,
}

impl LineParser {
    pub fn acquire(separator: u8) -> Self {
        let idle = IDLE_PARSERS.with_borrow_mut(|parsers| {
            let index = parsers.iter().position(|p| p.separator == separator)?;
            Some(parsers.swap_remove(index))
        });
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(separator)
            .terminator(Terminator::Any(b'\n'));
        idle.unwrap_or_else(|| Self {
            separator,
            reader: builder.build().into(),
            output: Vec::new(),
            ends: Vec::new(),
            cells: Vec::new(),
        })
    }

    pub fn release(self) {
        IDLE_PARSERS.with_borrow_mut(|parsers| parsers.push(self));
    }

    /// The length of the first row of `input`, if the row ends within it.
    pub fn parse_quoted(&mut self, input: &[u8], is_end_of_file: bool) -> Option<usize> {
        if self.output.len() <= input.len() {
            self.output.resize(input.len() + 1, 0);
            self.ends.resize(input.len() + 2, 0);
        }
        let reader = &mut self.reader;
        reader.reset();
        let (mut result, length, output_length, mut cell_count) =
            reader.read_record(input, &mut self.output, &mut self.ends);
        if result == ReadRecordResult::InputEmpty && is_end_of_file && !input.ends_with(b"\n") {
            let output = &mut self.output[output_length..];
            let (last_result, _, _, last_count) =
                reader.read_record(b"\n", output, &mut self.ends[cell_count..]);
            (result, cell_count) = (last_result, cell_count + last_count);
        }
        (result == ReadRecordResult::Record).then_some(())?;
        let mut start = 0;
        let ends = self.ends[..cell_count].iter();
        self.cells.clear();
        (self.cells).extend(ends.map(|&end| std::mem::replace(&mut start, end)..end));
        let last = self.cells.last_mut()?;
        last.end -= usize::from(input[..length].ends_with(b"\r\n") && last.end > last.start);
        Some(length)
    }

    /// The row of the last successful [`Self::parse_quoted`].
    pub fn get_row(&self) -> Row<'_> {
        let length = self.cells.last().map_or(0, |cell| cell.end);
        Row {
            text: str::from_utf8(&self.output[..length]).unwrap_or_default(),
            cells: &self.cells,
        }
    }
}
