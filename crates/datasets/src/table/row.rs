//! Rows of cells, in either syntax.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub text: &'a str,
    pub cells: &'a [Range<usize>],
}

/// Takes a row's offset, and the row or why it is malformed.
pub(crate) type RowVisitor<'a> = &'a mut dyn FnMut(usize, Result<Row, &'static str>);

impl<'a> Row<'a> {
    #[inline]
    pub fn get_cell(&self, column: usize) -> Result<&'a str, &'static str> {
        let range = self.cells.get(column).ok_or("a cell is missing")?;
        self.text.get(range.clone()).ok_or("a cell is missing")
    }

    pub fn iter_cells(self) -> impl Iterator<Item = &'a str> {
        (0..self.cells.len()).filter_map(move |column| self.get_cell(column).ok())
    }
}
