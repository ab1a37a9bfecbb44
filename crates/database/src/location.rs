//! The value of `--database`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use fed_shell::escape_controls;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use url::Url;

use crate::{Error, Result};

/// A SQLite file or a PostgreSQL database. `Display` and `Debug` omit credentials and parameters.
///
/// Parse it after `clap`, whose errors quote the rejected value.
#[derive(Clone, PartialEq, Eq)]
pub struct DatabaseUrl(pub(crate) Location);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Location {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl DatabaseUrl {
    pub fn from_file(path: impl Into<PathBuf>) -> Self {
        Self(Location::Sqlite(path.into()))
    }

    /// The SQLite file, or `None` for PostgreSQL.
    pub fn get_file(&self) -> Option<&Path> {
        match &self.0 {
            Location::Sqlite(path) => Some(path),
            Location::Postgres(_) => None,
        }
    }

    /// The URL with its password, for a driver or a child process.
    pub fn expose_secret(&self) -> String {
        match &self.0 {
            Location::Sqlite(path) => {
                let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
                let bytes = path.as_os_str().as_encoded_bytes();
                format!("sqlite:{}", percent_encode(bytes, NON_ALPHANUMERIC))
            }
            Location::Postgres(url) => url.to_string(),
        }
    }

    pub(crate) fn describe_open_error(&self, cause: impl fmt::Display) -> Error {
        Error::Open {
            location: self.to_string(),
            cause: cause.to_string(),
        }
    }
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let reject = |cause: &str| Err(Error::InvalidUrl(cause.into()));
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            let url = Url::parse(text).map_err(|error| Error::InvalidUrl(error.to_string()))?;
            // An unescaped `/` or `#` ends the authority, and moves the password to a displayed part.
            if url.path().contains('@') || url.fragment().is_some() {
                return reject("the password must be percent-encoded");
            }
            return Ok(Self(Location::Postgres(url)));
        }
        let path = match text.strip_prefix("sqlite:") {
            Some(path) if path.contains('?') => return reject("SQLite takes no parameters"),
            Some(path) => {
                let path = path.strip_prefix("//").unwrap_or(path);
                percent_encoding::percent_decode_str(path).decode_utf8_lossy()
            }
            None if text.contains("://") || text.contains("password=") => {
                return reject("unsupported scheme");
            }
            None => text.into(),
        };
        match &*path {
            "" => reject("the path is empty"),
            ":memory:" => reject("an in-memory database would lose its content"),
            path => Ok(Self::from_file(path)),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Location::Sqlite(path) => formatter.write_str(&escape_controls(path.display())),
            Location::Postgres(url) => {
                let host = url.host_str().unwrap_or_default();
                let port = url.port().map(|port| format!(":{port}"));
                let port = port.unwrap_or_default();
                write!(formatter, "postgres://{host}{port}{}", url.path())
            }
        }
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
