use std::fmt::Display;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the config {} (built in: default, paper, peer)", path.display())]
    Unreadable {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("in the config {}", path.display())]
    InFile { path: PathBuf, source: Box<Error> },
    #[error(transparent)]
    Malformed(#[from] toml::de::Error),
    #[error("{0}")]
    Invalid(String),
}

/// A dotted key, its value, and the inclusive minimum and maximum.
pub(crate) type Limit<T> = (&'static str, T, T, T);

pub(crate) fn check_limits<T: PartialOrd + Display>(
    prefix: &str,
    limits: &[Limit<T>],
) -> Result<(), Error> {
    let violation = (limits.iter()).find(|(_, value, min, max)| !(min..=max).contains(&value));
    violation.map_or(Ok(()), |(key, value, min, max)| {
        Err(Error::Invalid(format!(
            "{prefix}{key} is {value}; it must be from {min} to {max}"
        )))
    })
}
