//! A shard's `shard.json`, as part of a corpus.

use std::io::Read;

use crate::diagnostics::Diagnostics;
use crate::options::{FormatName, ReadOptions};
use crate::parsed_file::{Format, ParseResult, ParsedFile, Recording};
use crate::reader::DatasetReader;
use crate::shard::stored::decode_shard;
use crate::source::text::TextFile;
use crate::table::header::Header;

pub(crate) struct ShardReader;

impl DatasetReader for ShardReader {
    fn get_name(&self) -> Option<FormatName> {
        Some(FormatName::Shard)
    }

    /// A shard is selected by its file's name, so that a damaged one is reported as such.
    fn matches_signature(&self, _: &Header, _: &ReadOptions) -> bool {
        true
    }

    fn read_file(&self, file: &TextFile, _: &Header, _: &ReadOptions) -> ParseResult {
        let mut bytes = Vec::new();
        let read = file.open_reader()?.read_to_end(&mut bytes);
        read.map_err(|error| file.wrap_io_error(error))?;
        let shard = decode_shard(file.path, &bytes)?;
        let users = shard.train.users.into_iter().chain(shard.held_out.users);
        let recordings = users.map(|user| Recording {
            user: Some(user.name),
            start_ms: 0.0,
            samples: user.samples,
        });
        let parsed = ParsedFile::new(Format::Shard, recordings.collect());
        Ok((parsed, Diagnostics::default()))
    }
}
