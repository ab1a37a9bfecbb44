//! Columns that may name users under a name that is not known for that role.

use crate::generic::values::{count_changes, count_distinct};
use crate::normalize::normalize_word;
use crate::table::header::Header;
use crate::table::json::ARRAY_NAME_COLUMN;
use crate::table::schema::{KeySource, Schema, UnassignedColumn};

/// Parts of names that refer to a person.
const PERSON_WORDS: &str = "user subj participant person employee staff student worker operator \
    customer member author patient account login email owner respondent volunteer candidate \
    player usuario benutzer utilisateur teilnehmer";
/// Whole names that may refer to a person, or to anything else.
const VAGUE_NAMES: [&str; 9] = [
    "name", "fullname", "nombre", "nome", "nom", "label", "class", "target", "who",
];
/// Parts of names that make a column, or an ID, refer to something other than a person.
const OTHER_WORDS: &str = "key event row stroke window process app field element input question \
    task text prompt phrase sentence word page valid grid agent time typed";

pub(crate) fn list_possible_user_columns(
    header: &Header,
    schema: &Schema,
) -> Vec<UnassignedColumn> {
    let is_used = |column: usize| {
        matches!(schema.keys, KeySource::Column { index, .. } if index == column)
            || schema.value_columns.contains(&column) && schema.declaration.phrase_length.is_none()
            || schema.session_columns.contains(&column)
    };
    let may_name_users = |&column: &usize| {
        let word = header.names[column].word.as_str();
        let contains_any = |words: &str| words.split(' ').any(|part| word.contains(part));
        let is_vague = word.ends_with("id")
            || VAGUE_NAMES.contains(&word)
            || word == normalize_word(ARRAY_NAME_COLUMN);
        // A user's rows are contiguous, where a counter changes on every press.
        let has_long_runs = || count_changes(header, column) * 3 <= header.get_sample().len();
        let has_repeats = || count_distinct(header, column) * 2 <= header.get_sample().len().max(4);
        (contains_any(PERSON_WORDS) && has_repeats() || is_vague && has_long_runs())
            && !contains_any(OTHER_WORDS)
    };
    let describe_column = |index: usize| {
        let first_value = header.sample_column(index).find(|cell| !cell.is_empty())?;
        let flag =
            fed_shell::quote_flag("--column", format!("user={}", header.cells[index].trim()));
        Some(UnassignedColumn {
            index,
            first_value: first_value.to_owned(),
            refusal: format!(
                "column {} has several values and may name the users; add {flag}, or --column \
                 user=none if the file is one user's typing",
                index + 1
            ),
        })
    };
    let columns = (0..header.cells.len()).filter(|&column| !is_used(column));
    columns
        .filter(may_name_users)
        .filter_map(describe_column)
        .collect()
}
