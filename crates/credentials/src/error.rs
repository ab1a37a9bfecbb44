use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {reason}", fed_shell::escape_controls(path.display()))]
    File { path: PathBuf, reason: String },
    #[error("{0}")]
    Invalid(String),
    #[error("cannot create a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Rejected(#[from] AuthError),
}

impl Error {
    pub(crate) fn file(path: &Path, reason: impl ToString) -> Self {
        Self::File {
            path: path.into(),
            reason: reason.to_string(),
        }
    }

    pub(crate) fn from_write(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |error| Self::file(path, format!("cannot write it: {error}"))
    }
}

/// Why the coordinator rejects a client. The message is shown to that client's user.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    #[error("this coordinator needs credentials; ask its operator to run `fed-server invite`")]
    NoCredentials,
    #[error("the credentials of {0} were revoked or replaced; {hint}", hint = format_renewal_hint(.0))]
    Revoked(String),
    #[error("the credentials of {0} have expired; {hint}", hint = format_renewal_hint(.0))]
    Expired(String),
    #[error("the coordinator has no readable record of {0}; {hint}", hint = format_renewal_hint(.0))]
    Unknown(String),
}

pub(crate) fn format_renewal_hint(name: &str) -> String {
    format!("ask the coordinator's operator to run `fed-server invite --name {name} --replace`")
}
