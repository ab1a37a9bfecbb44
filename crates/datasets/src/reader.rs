//! The interface of a format's reader.

use crate::options::{FormatName, ReadOptions};
use crate::parsed_file::ParseResult;
use crate::source::text::TextFile;
use crate::table::header::Header;

/// Reads the files of one format. Pass an implementation to [`crate::read_corpus_with`], which
/// handles directories, archives, encodings, user grouping and the plausibility checks.
pub trait DatasetReader: Sync {
    /// The value of `--format` that selects this reader. `None` for a reader from another crate.
    fn get_name(&self) -> Option<FormatName> {
        None
    }

    /// Whether `header`, one of a file's first lines, is this format's signature.
    fn matches_signature(&self, header: &Header, options: &ReadOptions) -> bool;

    /// Reads a file whose `header` has matched.
    fn read_file(&self, file: &TextFile, header: &Header, options: &ReadOptions) -> ParseResult;

    /// The user that this format's file names encode. `path` is relative and uses `/`.
    fn parse_user<'a>(&self, _path: &'a str) -> Option<&'a str> {
        None
    }
}
