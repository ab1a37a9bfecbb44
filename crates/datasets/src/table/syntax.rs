//! Dispatches between delimited text and JSON Lines.

use std::ops::Range;

use crate::source::text::LongLine;
use crate::table::delimited::Dialect;
use crate::table::json;
use crate::table::row::RowVisitor;

#[derive(Clone)]
pub(crate) enum Syntax {
    Delimited(Dialect),
    /// A JSON object on each line. These fields are the columns.
    Json(Vec<String>),
}

impl Syntax {
    /// Visits the rows that start in `span`, and returns the offset of the next one.
    pub fn scan_rows(
        &self,
        text: &str,
        span: Range<usize>,
        visit: RowVisitor,
    ) -> Result<usize, LongLine> {
        match self {
            Syntax::Delimited(dialect) => dialect.scan_rows(text, span, visit),
            Syntax::Json(names) => json::scan_rows(names, text, span, visit),
        }
    }
}
