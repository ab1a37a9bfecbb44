//! Classifies connection errors as transient or fatal, and formats them.

use anyhow::Error;
use fed_federation::MalformedMessage;
use tokio::time::error::Elapsed;
use tonic::{Code, Status};

use crate::address::{Address, format_credentials_hint};

/// The description of a transient error, or the fatal error to return.
pub fn classify_error(error: Error, address: &Address) -> Result<String, Error> {
    let build_fatal =
        |reason: &str| anyhow::anyhow!("cannot join the coordinator at {address}: {reason}");
    if let Some(reason) = fed_credentials::describe_tls_error(error.as_ref()) {
        if !address.uses_loopback_secret() {
            return Err(build_fatal(&reason));
        }
        return Err(build_fatal(&format!(
            "it does not have this user's loopback secret. Run both programs as one user, with one \
             XDG_DATA_HOME and from one release. If it was started with --tls, it needs credentials. {}",
            format_credentials_hint()
        )));
    }
    match error.downcast_ref::<Status>().map(Status::code) {
        Some(Code::Unimplemented) => Err(build_fatal(
            "the service at that address is not a coordinator",
        )),
        Some(
            Code::Unauthenticated
            | Code::AlreadyExists
            | Code::FailedPrecondition
            | Code::InvalidArgument
            | Code::OutOfRange,
        ) => Err(build_fatal(&describe_error(&error))),
        Some(_) => Ok(describe_error(&error)),
        None if error.is::<tonic::transport::Error>()
            || error.is::<Elapsed>()
            || error.is::<MalformedMessage>() =>
        {
            Ok(describe_error(&error))
        }
        None => Err(error),
    }
}

/// The cause, without the layers of the transport and without a coordinator's control characters.
pub fn describe_error(error: &Error) -> String {
    let text = match error.downcast_ref::<Status>() {
        Some(status) if std::error::Error::source(status).is_none() => status.message().into(),
        Some(_) => format!("the connection was lost ({})", error.root_cause()),
        None if error.is::<tonic::transport::Error>() => error.root_cause().to_string(),
        None => format!("{error:#}"),
    };
    text.replace(char::is_control, " ")
}
