//! JSON Lines as rows, and JSON documents as JSON Lines. A nested field's name is `outer.inner`.

use std::fmt;
use std::io::Read;
use std::ops::Range;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::limits;
use crate::parsed_file::ParseError;
use crate::source::text::{LongLine, TextFile, find_line};
use crate::table::row::{Row, RowVisitor};

/// The column that holds the name of a record's array, where an object has several such arrays.
pub(crate) const ARRAY_NAME_COLUMN: &str = "array_name";
const SAMPLE_LINE_COUNT: usize = 50;
const MAX_FIELD_COUNT: usize = 512;

/// The fields of the first few lines, if those are JSON objects.
pub(crate) fn list_field_names(text: &str) -> Option<Vec<String>> {
    fn collect_names(prefix: &str, object: &Map<String, Value>, names: &mut Vec<String>) {
        for (name, value) in object {
            let name = format!("{prefix}{name}");
            if let Value::Object(inner) = value {
                collect_names(&(name + "."), inner, names);
            } else if names.len() < MAX_FIELD_COUNT && !names.contains(&name) {
                names.push(name);
            }
        }
    }
    let mut names = Vec::new();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    // A title or a comment may come first.
    (lines.clone().take(4).any(|line| line.starts_with('{'))).then_some(())?;
    for line in lines.take(SAMPLE_LINE_COUNT) {
        let object = serde_json::from_str(line).unwrap_or_default();
        collect_names("", &object, &mut names);
    }
    (!names.is_empty()).then_some(names)
}

pub(crate) fn scan_rows(
    names: &[String],
    text: &str,
    span: Range<usize>,
    visit: RowVisitor,
) -> Result<usize, LongLine> {
    let (mut values, mut cells) = (String::new(), vec![0..0; names.len()]);
    let mut offset = span.start;
    while offset < span.end {
        let (line, next) = find_line(text, offset)?;
        let line = text[line].trim_ascii().trim_start_matches('\u{feff}');
        if !line.is_empty() {
            values.clear();
            cells.fill(0..0);
            let parsed = CellWriter(names, "", &mut values, &mut cells).parse_object(line);
            let (text, cells) = (&values, &cells);
            let row = parsed.map(|()| Row { text, cells });
            visit(offset, row.map_err(|_| "it is not a JSON object"));
        }
        offset = next;
    }
    Ok(offset)
}

/// Copies an object's values into cells without building the object. It holds the columns' names,
/// the object's name prefix, and a row's text and cells.
struct CellWriter<'a>(
    &'a [String],
    &'a str,
    &'a mut String,
    &'a mut [Range<usize>],
);

impl CellWriter<'_> {
    fn parse_object(self, object: &str) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_slice(object.as_bytes());
        parser.deserialize_map(self).and_then(|()| parser.end())
    }
}

impl<'de> Visitor<'de> for CellWriter<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let CellWriter(names, prefix, values, cells) = self;
        while let Some((name, value)) = object.next_entry::<&RawValue, &RawValue>()? {
            let (name, value) = (&name.get()[1..name.get().len() - 1], value.get());
            if value.starts_with('{') {
                let prefix = format!("{prefix}{name}.");
                if names.iter().any(|known| known.starts_with(&prefix)) {
                    let parsed = CellWriter(names, &prefix, values, cells).parse_object(value);
                    parsed.map_err(serde::de::Error::custom)?;
                }
                continue;
            }
            let is_named = |known: &String| match prefix {
                "" => known == name,
                _ => known.strip_prefix(prefix) == Some(name),
            };
            let Some(column) = names.iter().position(is_named) else {
                continue;
            };
            let start = values.len();
            match value {
                "null" => {}
                text if !text.starts_with('"') => values.push_str(text),
                text if !text.contains('\\') => values.push_str(&text[1..text.len() - 1]),
                text => *values += &serde_json::from_str::<String>(text).unwrap_or_default(),
            }
            cells[column] = start..values.len();
        }
        Ok(())
    }
}

/// Rewrites arrays of records, and objects that hold such arrays, as a record on each line. A
/// record inherits the fields around it, such as a user's name. `None` for any other text.
pub(crate) fn flatten_document(file: &TextFile) -> Result<Option<String>, ParseError> {
    let head = file.head.trim_start();
    let inner = head.strip_prefix(['[', '{']).unwrap_or_default();
    let is_json_lines = || {
        let first_line = serde_json::from_str(head.lines().next().unwrap_or_default());
        first_line.is_ok_and(|value| !contains_records(&value))
    };
    if !inner.trim_start().starts_with(['{', '[', '"']) || is_json_lines() {
        return Ok(None);
    }
    let reject_size = || {
        let limit = limits::JSON_DOCUMENT_BYTES >> 20;
        ParseError::Fatal(format!(
            "over the limit of {limit} MiB for nested JSON; write one flat record on each line"
        ))
    };
    let mut bytes = Vec::new();
    let mut reader = (file.open_reader()?).take(limits::JSON_DOCUMENT_BYTES as u64 + 1);
    (reader.read_to_end(&mut bytes)).map_err(|error| file.wrap_io_error(error))?;
    if bytes.len() > limits::JSON_DOCUMENT_BYTES {
        return Err(reject_size());
    }
    let mut lines = String::new();
    for document in serde_json::Deserializer::from_slice(&bytes).into_iter() {
        match document {
            Ok(value) => write_records(&value, &Map::new(), &mut lines).ok_or_else(reject_size)?,
            // JSON Lines can start with a broken line.
            Err(_) if head.starts_with('{') && lines.is_empty() => return Ok(None),
            Err(error) => {
                let (line, column) = (error.line(), error.column());
                let problem = format!("the JSON is broken at line {line}, column {column}");
                return Err(ParseError::Unusable(problem));
            }
        }
    }
    Ok(Some(lines))
}

fn contains_records(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(contains_records),
        Value::Array(items) => items.iter().any(|v| v.is_object() || contains_records(v)),
        _ => false,
    }
}

/// `None` if repeating the inherited fields makes `lines` far larger than any document.
fn write_records(value: &Value, inherited: &Map<String, Value>, lines: &mut String) -> Option<()> {
    let fields = match value {
        Value::Array(items) => {
            return (items.iter()).try_for_each(|v| write_records(v, inherited, lines));
        }
        Value::Object(fields) => fields,
        _ => return Some(()),
    };
    let (nested, plain): (Vec<_>, Vec<_>) = fields.iter().partition(|(_, v)| contains_records(v));
    let mut record = inherited.clone();
    let plain = plain.into_iter().filter(|(_, value)| !value.is_array());
    record.extend(plain.map(|(name, value)| (name.clone(), value.clone())));
    if nested.is_empty() {
        *lines += &format!("{}\n", Value::Object(record.clone()));
    }
    for (name, value) in &nested {
        if nested.len() > 1 && !inherited.contains_key(ARRAY_NAME_COLUMN) {
            record.insert(ARRAY_NAME_COLUMN.into(), name.as_str().into());
        }
        write_records(value, &record, lines)?;
    }
    (lines.len() <= 4 * limits::JSON_DOCUMENT_BYTES).then_some(())
}
