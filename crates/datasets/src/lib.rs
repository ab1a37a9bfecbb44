//! Keystroke files: readers, writers and shards. Imports `fed-config`, `fed-keystrokes`,
//! `fed-shell` and `fed-storage`.
//!
//! `source` lists and decodes files. A [`DatasetReader`] from `formats`, or the `generic` one, parses
//! each into records (for CSV and JSON, through `table`), which `records` turns into samples. `corpus`
//! groups those by user and checks that the result is plausible.

mod corpus;
mod diagnostics;
mod error;
mod formats;
mod generic;
pub mod limits;
mod natural_order;
mod normalize;
mod options;
mod parsed_file;
mod reader;
mod records;
mod shard;
mod source;
mod table;
mod write;

pub use corpus::load::{
    LoadedDataset, read_corpus, read_corpus_with, read_one_user, read_sample,
    read_sample_with_basis,
};
pub use diagnostics::{Diagnostics, SkipReason, SkippedItems};
pub use error::Error;
pub use fed_config::Partition;
pub use options::{DateOrder, FormatName, ReadOptions, Role, TimeUnit};
pub use parsed_file::{Format, ParseError, ParseResult, ParsedFile, Recording};
pub use reader::DatasetReader;
pub use shard::data::Shard;
pub use source::text::TextFile;
pub use table::header::Header;
pub use write::{format_lsia_csv, write_lsia};
