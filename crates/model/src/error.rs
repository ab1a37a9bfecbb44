//! The errors of loading, running and training a model.

use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("cannot write {}", path.display())]
    Write {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{source_name} is invalid: {problem}")]
    Invalid {
        source_name: String,
        problem: String,
    },
    #[error(
        "cannot download the backbone {name}: {problem}; check the connection and the name, set \
         HF_ENDPOINT to a mirror, or set model.backbone in the run config to a directory"
    )]
    Hub { name: String, problem: String },
    #[error("the loss is not finite at step {step}; lower learning_rate in the run config")]
    Diverged { step: usize },
    #[error("{0}")]
    Mismatch(String),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl Error {
    pub fn from_read(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Read {
            path: path.into(),
            source,
        }
    }

    pub fn from_write(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Write {
            path: path.into(),
            source,
        }
    }

    pub fn from_invalid(source_name: impl Display, problem: impl Display) -> Self {
        Self::Invalid {
            source_name: source_name.to_string(),
            problem: problem.to_string(),
        }
    }
}
