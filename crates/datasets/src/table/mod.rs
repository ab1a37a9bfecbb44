//! From rows of CSV or JSON to records.

pub(crate) mod column_name;
pub(crate) mod delimited;
pub(crate) mod header;
pub(crate) mod json;
pub(crate) mod line_parser;
pub(crate) mod row;
pub(crate) mod row_parser;
pub(crate) mod scan;
pub(crate) mod schema;
pub(crate) mod syntax;
pub(crate) mod value;
