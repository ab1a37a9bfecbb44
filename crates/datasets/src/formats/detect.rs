//! Selects the reader of a file by its signature.

use crate::formats::evtest::EvtestReader;
use crate::formats::inputlog::InputlogReader;
use crate::formats::phrase::{CmuReader, PositionalPhraseReader};
use crate::formats::shard::ShardReader;
use crate::formats::tables;
use crate::generic::reader::{GenericReader, explain_mismatch};
use crate::options::{FormatName, ReadOptions, get_flag_value};
use crate::parsed_file::{ParseError, ParseResult};
use crate::reader::DatasetReader;
use crate::shard::data::SHARD_FILE_NAME;
use crate::source::text::TextFile;
use crate::table::header::Header;
use crate::table::json;

/// In the order in which signatures are tried.
static READERS: [&dyn DatasetReader; 16] = [
    &ShardReader,
    &tables::LSIA,
    &tables::AALTO,
    &tables::KLICKE,
    &tables::BB_MAS,
    &tables::KEYRECS,
    &tables::EMOSURV,
    &tables::EVENT_LINES,
    &tables::BUFFALO,
    &tables::CLARKSON,
    &tables::NEUROQWERTY,
    &CmuReader,
    &PositionalPhraseReader,
    &InputlogReader,
    &EvtestReader,
    &GenericReader,
];

/// Reads `file` with the first reader whose signature it has. `name` is its path in the corpus.
pub(crate) fn parse_file(
    mut file: TextFile,
    name: &str,
    options: &ReadOptions,
    custom_readers: &[&dyn DatasetReader],
) -> ParseResult {
    let is_shard =
        file.path.ends_with(SHARD_FILE_NAME) || options.format == Some(FormatName::Shard);
    if !is_shard && let Some(lines) = json::flatten_document(&file)? {
        file.replace_text(lines);
    }
    let file = &file;
    let is_selected = |name| match options.format {
        _ if is_shard => name == Some(FormatName::Shard),
        // KeyRecs publishes its fixed text in CMU's layout.
        Some(FormatName::Keyrecs) if name == Some(FormatName::Cmu) => true,
        Some(selected) => name == Some(selected),
        None => name != Some(FormatName::Shard),
    };
    for header in Header::list_candidates(file) {
        let mut readers =
            (custom_readers.iter().chain(&READERS)).filter(|r| is_selected(r.get_name()));
        if let Some(reader) = readers.find(|reader| reader.matches_signature(&header, options)) {
            let (mut parsed, diagnostics) = reader.read_file(file, &header, options)?;
            parsed.path_user = reader.parse_user(name).map(str::to_owned);
            return Ok((parsed, diagnostics));
        }
    }
    Err(match options.format {
        _ if file.head.trim().is_empty() => ParseError::Unusable("it is empty".into()),
        None | Some(FormatName::Table) => ParseError::Unrecognized(explain_mismatch(file, options)),
        Some(name) => ParseError::Unrecognized(format!(
            "it does not have the signature of --format {}; omit --format to detect the format",
            get_flag_value(&name)
        )),
    })
}
