//! Client authentication by mutual TLS. Imports `fed-shell` and `fed-storage`.
//!
//! A [`CertificateAuthority`] is a directory on the coordinator's machine. It issues
//! [`ClientCredentials`], and records which certificate is valid for each name. Both peers trust
//! that authority and no other. On loopback, a [`LoopbackSecret`] replaces it.

mod authority;
mod certificate;
mod client_credentials;
mod error;
mod loopback;
mod names;
mod private_file;
mod pseudonym;
mod tls_error;

pub use authority::{CertificateAuthority, CredentialStatus};
pub use client_credentials::{ClientCredentials, RenewalRequest};
pub use error::{AuthError, Error, Result};
pub use loopback::LoopbackSecret;
pub use names::{check_name, get_host_name};
pub use pseudonym::derive_client_name;
pub use tls_error::describe_tls_error;
