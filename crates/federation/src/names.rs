//! The names of clients and runs.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::MalformedMessage;

const MAX_NAME_LEN: usize = 64;

/// Accepts a client name or a run id that is safe in a log and as a file name.
pub fn validate_name(name: &str) -> Result<(), MalformedMessage> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let has_valid_length = (1..=MAX_NAME_LEN).contains(&name.len());
    if has_valid_length && !name.starts_with(['.', '-']) && name.chars().all(is_allowed) {
        return Ok(());
    }
    let prefix: String = name.chars().take(MAX_NAME_LEN + 1).collect();
    Err(MalformedMessage(format!(
        "{prefix:?} cannot be a name: use 1 to {MAX_NAME_LEN} ASCII letters, digits, '.', '_' and \
         '-', and start with neither '.' nor '-'"
    )))
}

/// A client's name, which has passed [`validate_name`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientId(Arc<str>);

impl ClientId {
    pub fn new(name: &str) -> Result<Self, MalformedMessage> {
        validate_name(name).map(|()| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
