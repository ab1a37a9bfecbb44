//! What a reader returns for one file.

use fed_keystrokes::{KeyBasis, Sample};

use crate::diagnostics::Diagnostics;
use crate::error::Error;

/// The format in which a file was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// `VK,HT,FT`, as in LSIA, its sister corpora and their extracts.
    Lsia,
    Aalto,
    Klicke,
    BbMas,
    Buffalo,
    Clarkson,
    KeyRecs,
    EmoSurv,
    NeuroQwerty,
    Inputlog,
    Evtest,
    /// A row per entry of one phrase, as in the CMU benchmark.
    FixedPhrase,
    PressLog,
    EventLog,
    /// Presses without releases, so every hold is unknown.
    PressOnlyLog,
    /// A row per press, with a hold and the time between presses.
    Intervals,
    Shard,
    /// The format of a reader from another crate, with its display name.
    Custom(&'static str),
}

impl Format {
    pub fn get_name(self) -> &'static str {
        match self {
            Format::Lsia => "LSIA (VK,HT,FT)",
            Format::Aalto => "Aalto",
            Format::Klicke => "KLiCKe",
            Format::BbMas => "BB-MAS",
            Format::Buffalo => "Buffalo",
            Format::Clarkson => "Clarkson II",
            Format::KeyRecs => "KeyRecs",
            Format::EmoSurv => "EmoSurv",
            Format::NeuroQwerty => "neuroQWERTY",
            Format::Inputlog => "Inputlog",
            Format::Evtest => "evtest",
            Format::FixedPhrase => "fixed phrase (CMU)",
            Format::PressLog => "log with a row per press",
            Format::EventLog => "log with a row per event",
            Format::PressOnlyLog => "log of presses without releases",
            Format::Intervals => "table of holds and flights",
            Format::Shard => "shard",
            Format::Custom(name) => name,
        }
    }
}

pub struct ParsedFile {
    pub format: Format,
    pub recordings: Vec<Recording>,
    /// `None` if the file does not show it.
    pub key_basis: Option<KeyBasis>,
    /// From [`crate::DatasetReader::parse_user`].
    pub(crate) path_user: Option<String>,
    /// Further spellings of the recordings' user names.
    pub(crate) user_aliases: Vec<String>,
}

impl ParsedFile {
    /// Empty samples and recordings are dropped.
    pub fn new(format: Format, mut recordings: Vec<Recording>) -> Self {
        recordings.retain_mut(|Recording { samples, .. }| {
            samples.retain(|sample| !sample.presses.is_empty());
            !samples.is_empty()
        });
        Self {
            format,
            recordings,
            key_basis: None,
            path_user: None,
            user_aliases: Vec::new(),
        }
    }
}

/// One contiguous recording of one user.
pub struct Recording {
    /// If the file's content names one.
    pub user: Option<String>,
    /// On the file's own clock; zero if it has none.
    pub start_ms: f64,
    pub samples: Vec<Sample>,
}

/// Why a file gave no keystrokes. Each message says what to do.
#[derive(Debug)]
pub enum ParseError {
    /// Not keystrokes: a README, or a table of something else. Skipped within a corpus.
    Unrecognized(String),
    /// Keystrokes that cannot be used. Skipped within a corpus.
    Unusable(String),
    /// Ambiguous or over a limit, so that skipping the file would mislead.
    Fatal(String),
    /// The file or its archive cannot be read.
    Source(Box<Error>),
    /// The file must be read again from its start: its rows are too far out of order to stream, or
    /// a late value showed another locale. Handled where the file is streamed.
    #[doc(hidden)]
    Reread,
}

impl From<Error> for ParseError {
    fn from(error: Error) -> Self {
        ParseError::Source(Box::new(error))
    }
}

pub type ParseResult = Result<(ParsedFile, Diagnostics), ParseError>;
