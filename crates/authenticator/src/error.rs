//! The crate's error type. No message contains typed text.

use std::io;
use std::path::{Path, PathBuf};

use fed_shell::quote_word;

use crate::{KeyRange, Refusal};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{}: {keys} usable keys, and at least {needed} are needed (2,000 are recommended), or \
         {entries} entries of one fixed phrase of {min_length} keys or more",
        describe_shortage(.skipped),
        entries = crate::fixed_text::MIN_ENTRY_COUNT,
        min_length = crate::fixed_text::PHRASE_LENGTHS.start()
    )]
    TooLittleTyping {
        keys: usize,
        needed: usize,
        skipped: Option<Refusal>,
    },
    #[error(
        "{}: {entries} usable entries of a fixed phrase, and at least {needed} are needed",
        describe_shortage(.skipped)
    )]
    TooFewEntries {
        entries: usize,
        needed: usize,
        skipped: Option<Refusal>,
    },
    #[error("none of this typing can be added to the profile{}", describe_skipped(.skipped))]
    NothingNew { skipped: Option<Refusal> },
    #[error(
        "the new typing does not match the profile (score {score:.2}{}), so nothing was added",
        .range.map_or_else(String::new, |range| format!(", lowest at {range}"))
    )]
    Mismatch { score: f32, range: Option<KeyRange> },
    #[error("{} already exists and is left unchanged", quote_word(.0))]
    Exists(PathBuf),
    #[error("{} is not a profile file and is left unchanged; choose another path", quote_word(.0))]
    NotProfile(PathBuf),
    #[error(
        "{} is damaged: its checksum is missing or wrong; restore it from a backup, or enrol again",
        quote_word(.0)
    )]
    Checksum(PathBuf),
    #[error("cannot read the profile {}", quote_word(path))]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}", quote_word(path))]
    Write { path: PathBuf, source: io::Error },
    #[error("{} is not a profile, or it is damaged; enrol again", quote_word(.0))]
    Damaged(PathBuf),
    #[error(
        "{} is a profile of version {found}, and this program reads versions 1 to {supported}; \
         use the program that made it, or enrol again",
        quote_word(path)
    )]
    Version {
        path: PathBuf,
        found: u32,
        supported: u32,
    },
    #[error(
        "the profile needs model {digest}, and {problem}; copy that model's directory from the \
         machine that enrolled and name it with --model DIR, or enrol again"
    )]
    MissingModel { digest: String, problem: String },
    #[error(
        "--model {} holds model {found:.12}, but the profile was enrolled with model \
         {expected:.12}; omit --model, or enrol again with that model",
        quote_word(directory)
    )]
    UnusedModel {
        directory: PathBuf,
        found: String,
        expected: String,
    },
    #[error("the shape of the profile's templates differs from its model's; enrol again")]
    Misfit,
    #[error("watch needs a free-text profile, and this is a fixed-phrase profile")]
    WatchingPhrase,
    #[error("--keyboard needs free text; for a fixed phrase, enrol one profile for each keyboard")]
    PhraseWithKeyboard,
    #[error(
        "the profile has {} keyboards, which is the maximum; name one of them with --keyboard, or \
         enrol again",
        crate::keyboard::MAX_KEYBOARD_COUNT
    )]
    TooManyKeyboards,
    #[error("there is no profile to compare with")]
    NoProfiles,
    #[error(transparent)]
    Model(#[from] fed_model::Error),
}

impl Error {
    pub(crate) fn from_read(path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.into();
        |source| Self::Read { path, source }
    }

    pub(crate) fn from_write(path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.into();
        |source| Self::Write { path, source }
    }
}

/// More typing does not help if the device is at fault, so that cause comes first.
fn describe_shortage(skipped: &Option<Refusal>) -> String {
    match skipped {
        Some(refusal) if refusal.is_device_fault() => {
            format!("typing from this keyboard or recorder cannot be scored ({refusal})")
        }
        _ => format!("not enough typing to enrol{}", describe_skipped(skipped)),
    }
}

fn describe_skipped(reason: &Option<Refusal>) -> String {
    reason.map_or_else(String::new, |reason| {
        format!("; samples were skipped ({reason})")
    })
}
