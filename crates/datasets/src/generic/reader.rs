//! The reader of tables in no published format. It maps columns to roles, and stops with the flag
//! to use where a file has two readings.

use fed_keystrokes::{Millis, Press};

use crate::generic::headerless;
use crate::generic::roles::infer_schema;
use crate::options::{FormatName, ReadOptions, get_flag_value};
use crate::parsed_file::{Format, ParseError, ParseResult, ParsedFile};
use crate::reader::DatasetReader;
use crate::source::text::TextFile;
use crate::table::column_name::ColumnName;
use crate::table::header::Header;
use crate::table::scan::read_table;

pub(crate) struct GenericReader;

impl DatasetReader for GenericReader {
    fn get_name(&self) -> Option<FormatName> {
        Some(FormatName::Table)
    }

    fn matches_signature(&self, header: &Header, options: &ReadOptions) -> bool {
        !matches!(infer_schema(header, options), Ok(None))
    }

    fn read_file(&self, file: &TextFile, header: &Header, options: &ReadOptions) -> ParseResult {
        let schema = infer_schema(header, options)?;
        let schema =
            schema.ok_or_else(|| ParseError::Unrecognized(explain_mismatch(file, options)))?;
        let (parsed, diagnostics) = read_table(header, &schema, options)?;
        if !options.skip_checks {
            check_single_unit(&parsed).map_err(ParseError::Unusable)?;
        }
        Ok((parsed, diagnostics))
    }
}

/// Why no reader matched, with the flags that would help. It repeats only known column names,
/// since any other cell may be typed text.
pub(crate) fn explain_mismatch(file: &TextFile, options: &ReadOptions) -> String {
    let list_known_names = |header: Header| -> Vec<String> {
        let known = header.names.into_iter().filter(ColumnName::is_known);
        known.map(|name| name.word).take(10).collect()
    };
    let known_names = Header::list_candidates(file).map(list_known_names);
    if let Some(names) = known_names
        .filter(|names| names.len() >= 2)
        .min_by_key(|names| usize::MAX - names.len())
    {
        return format!(
            "its columns {} are not enough: a key needs down and up, or direction and time, or \
             hold and flight; name what is missing with --column ROLE=COLUMN, or add --column \
             up=none if it has presses only",
            names.join(", ")
        );
    }
    let mut rows = Header::list_candidates(file).filter(|header| header.is_data);
    let Some(roles) = rows.find_map(|header| headerless::infer_roles(&header)) else {
        return "no columns of keystrokes; expected CSV, TSV or JSON with, say, key,down,up or \
                key,direction,time (--column ROLE=COLUMN names others)"
            .into();
    };
    let flags = roles
        .iter()
        .map(|(role, index)| format!("--column {}={}", get_flag_value(role), index + 1));
    let key_codes = match options.key_codes {
        Some(_) => "",
        None => "; if keys are numbers other than virtual-key codes, also add --key-codes SET",
    };
    format!(
        "it has no known header, so each column needs --column ROLE=COLUMN; its values suggest {}{key_codes}",
        flags.collect::<Vec<_>>().join(" ")
    )
}

/// Fails if some rows are in another unit than the rest, which makes both their times 0 or unknown.
fn check_single_unit(parsed: &ParsedFile) -> Result<(), String> {
    let is_untimed = |press: &&Press| {
        let is_void = |time: Option<Millis>| time.is_none_or(|time| time.get() <= 1);
        is_void(press.hold) && is_void(press.flight)
    };
    let samples = || {
        parsed
            .recordings
            .iter()
            .flat_map(|recording| &recording.samples)
    };
    let count: usize = samples().map(|sample| sample.presses.len()).sum();
    let untimed_count: usize = samples()
        .map(|s| s.presses.iter().filter(is_untimed).count())
        .sum();
    let is_mixed = untimed_count >= 2 && untimed_count * 8 > count && untimed_count < count;
    if is_mixed && parsed.format != Format::PressOnlyLog {
        return Err(format!(
            "{untimed_count} of {count} presses have neither a plausible hold nor a plausible \
             flight, so the rows may use two units; split it into one file per unit, or add \
             --skip-checks to read it anyway"
        ));
    }
    Ok(())
}
