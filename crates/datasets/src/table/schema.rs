//! What each column of a table holds, as a format declares or the generic reader infers.

use fed_keystrokes::Key;

use crate::records::key_cell::KeyCell;
use crate::records::record::Declaration;

pub(crate) struct Schema {
    pub declaration: Declaration,
    pub keys: KeySource,
    /// The columns of the two values that [`crate::records::record::RecordKind`] names.
    pub value_columns: [usize; 2],
    pub user_column: Option<usize>,
    pub session_columns: Vec<usize>,
    pub unassigned_user_columns: Vec<UnassignedColumn>,
}

pub(crate) enum KeySource {
    Column {
        index: usize,
        /// Read where the cell at `index` is empty.
        fallback_index: Option<usize>,
        parse_key: fn(&str) -> KeyCell,
    },
    /// The same keys in every row.
    Phrase(Vec<PhraseKey>),
}

/// One key of a fixed phrase, and the columns of its times.
pub(crate) struct PhraseKey {
    pub key: Key,
    /// The time from the previous key, or the time of the press if `is_absolute`.
    pub interval_column: Option<usize>,
    /// The hold, or the time of the release if `is_absolute`.
    pub hold_column: usize,
    pub is_absolute: bool,
}

/// A column without a role that may name users. The file is refused if it has a second value.
pub(crate) struct UnassignedColumn {
    pub index: usize,
    pub first_value: String,
    pub refusal: String,
}
