//! Errors. No message contains typed text.

use std::io;
use std::path::{Path, PathBuf};

use fed_shell::escape_controls;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", escape_controls(path.display()))]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}", escape_controls(path.display()))]
    Write { path: PathBuf, source: io::Error },
    #[error("{} already exists; remove it or name another directory", escape_controls(.0.display()))]
    Exists(PathBuf),
    /// The file can be opened, but not used. The problem says what to do.
    #[error("{}: {problem}", escape_controls(path.display()))]
    Unusable { path: PathBuf, problem: String },
    #[error("cannot partition the corpus: {0}")]
    Partition(&'static str),
}

impl Error {
    pub(crate) fn map_read(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::Read {
            path: path.into(),
            source,
        }
    }

    pub(crate) fn from_walk(root: &Path, error: walkdir::Error) -> Error {
        let path = error.path().unwrap_or(root).to_owned();
        let source = error.into_io_error();
        let source = source.unwrap_or_else(|| io::Error::other("a link leads back to its parent"));
        Error::Read { path, source }
    }

    pub(crate) fn map_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |source| match source.kind() {
            io::ErrorKind::AlreadyExists => Error::Exists(path.into()),
            _ => Error::Write {
                path: path.into(),
                source,
            },
        }
    }

    pub(crate) fn from_problem(path: &Path, problem: impl Into<String>) -> Error {
        Error::Unusable {
            path: path.into(),
            problem: problem.into(),
        }
    }
}
