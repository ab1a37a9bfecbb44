use crate::{Phase, Step};

pub type Result<T> = std::result::Result<T, Error>;

/// No message contains a value of any client's vector.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("the update is not finite, so it was not sent: lower the learning rate")]
    NotFinite,
    #[error("{what} has length {found}, expected {expected}")]
    Length {
        what: &'static str,
        found: usize,
        expected: usize,
    },
    #[error("{0} is outside the range that honest clients can produce")]
    OutOfRange(&'static str),
    #[error("malformed {0} in secure aggregation")]
    Malformed(&'static str),
    #[error("a message for the {0} phase is duplicated, out of order or from outside the cohort")]
    Unexpected(Phase),
    #[error("{remaining} clients are left in the {phase} phase, and {required} are needed")]
    TooFewClients {
        phase: Phase,
        remaining: usize,
        required: usize,
    },
    #[error("a sum over {clients} clients is below this client's minimum of {minimum}")]
    BelowMinimum { clients: usize, minimum: usize },
    #[error(
        "the survivors' masking graph is disconnected, so each component's sum could be unmasked"
    )]
    Disconnected,
    #[error("this client already took part in {step} {reason}, and two sums could be subtracted")]
    DifferencingRisk { step: Step, reason: &'static str },
    #[error("the participation log is unreadable: {0}")]
    CorruptLog(fed_storage::FormatError),
    #[error("cannot store the participation log, so nothing was sent: {0}")]
    Store(std::io::Error),
}

pub(crate) fn check_length(what: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::Length {
        what,
        found,
        expected,
    })
}
