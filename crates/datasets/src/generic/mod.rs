//! The reader of tables in no published format, and the mapping of columns to roles.

pub(crate) mod headerless;
pub(crate) mod reader;
pub(crate) mod roles;
pub(crate) mod user_columns;
pub(crate) mod values;
