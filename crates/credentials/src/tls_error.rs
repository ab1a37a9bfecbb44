//! Error messages for TLS failures.

use std::error::Error;
use std::io;
use std::iter::successors;

use rustls::{AlertDescription, CertificateError};

/// The cause and the remedy of a connection error, if it is a TLS failure. None of these is retryable.
pub fn describe_tls_error(error: &(dyn Error + 'static)) -> Option<String> {
    let mut causes = successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>() {
            // An io::Error's `source` skips the very error that it wraps.
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    });
    causes.find_map(|cause| match cause.downcast_ref() {
        Some(rustls::Error::InvalidCertificate(error)) => {
            Some(describe_server_certificate_error(error))
        }
        Some(rustls::Error::InvalidMessage(_)) => Some(NO_TLS_MESSAGE.into()),
        _ => describe_alert(&cause.to_string()).map(Into::into),
    })
}

const NO_TLS_MESSAGE: &str = "that address does not use TLS; check the address, and that the \
    coordinator runs the same release";

fn describe_server_certificate_error(error: &CertificateError) -> String {
    use CertificateError::*;
    match error {
        NotValidForNameContext { expected, .. } => format!(
            "the coordinator's certificate is not for the host name {host}; use the address in the \
             credentials file, or restart the coordinator with `--host {host}`",
            host = expected.to_str()
        ),
        Expired | ExpiredContext { .. } => {
            "the coordinator's certificate has expired; check this machine's clock".into()
        }
        NotValidYet | NotValidYetContext { .. } => {
            "the coordinator's certificate is not valid yet; check both machines' clocks".into()
        }
        UnknownIssuer | BadSignature => "these credentials are from another authority than this \
            coordinator's; check the address, or ask its operator to run `fed-server invite`. \
            A coordinator on loopback takes --credentials only if it was started with --tls"
            .into(),
        other => format!("the coordinator's certificate is invalid: {other}"),
    }
}

/// In TLS 1.3 the coordinator's alert arrives after the handshake, and HTTP/2 keeps only its text.
fn describe_alert(text: &str) -> Option<&'static str> {
    let has_alert = |alert| text.contains(&rustls::Error::AlertReceived(alert).to_string());
    if has_alert(AlertDescription::CertificateExpired) {
        Some(
            "by the coordinator's clock these credentials have expired; \
             ask its operator to run `fed-server invite`",
        )
    } else if has_alert(AlertDescription::UnknownCA)
        || has_alert(AlertDescription::CertificateRequired)
    {
        Some(
            "the coordinator accepts only credentials of its own authority; \
             ask its operator to run `fed-server invite`",
        )
    } else {
        None
    }
}
