//! Merging and flattening of TOML tables.

use std::collections::BTreeMap;

use toml::{Table, Value};

pub(crate) fn merge_tables(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(Value::Table(inner)), Value::Table(change)) => merge_tables(inner, change),
            (_, change) => drop(base.insert(key, change)),
        }
    }
}

/// Each value under its dotted key.
pub(crate) fn flatten_table(table: Table) -> BTreeMap<String, Value> {
    let mut values = BTreeMap::new();
    for (key, value) in table {
        match value {
            Value::Table(inner) => values.extend(
                flatten_table(inner)
                    .into_iter()
                    .map(|(inner_key, value)| (format!("{key}.{inner_key}"), value)),
            ),
            value => drop(values.insert(key, value)),
        }
    }
    values
}
