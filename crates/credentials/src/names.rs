//! Names of clients and of hosts.

use std::net::SocketAddr;

use rustls::pki_types::ServerName;
use tonic::transport::Uri;

use crate::{Error, Result};

const MAX_NAME_LENGTH: usize = 64;

/// Accepts only what is safe in a file name, a log and a command line.
pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_well_formed =
        (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.starts_with(['.', '-']);
    if is_well_formed && name.chars().all(is_allowed) {
        return Ok(());
    }
    let truncated: String = name.chars().take(MAX_NAME_LENGTH + 1).collect();
    Err(Error::Invalid(format!(
        "{truncated:?} is not a valid name: use 1 to {MAX_NAME_LENGTH} ASCII letters, digits, '.', '_' and '-', \
         and start with neither '.' nor '-'"
    )))
}

/// This machine's host name, or `localhost` if it has none that is valid in a certificate.
pub fn get_host_name() -> String {
    let name = hostname::get()
        .ok()
        .and_then(|name| name.into_string().ok());
    let usable = name.filter(|name| check_host(name).is_ok());
    usable.unwrap_or_else(|| "localhost".into())
}

/// The host names and addresses of a coordinator on `listen`, apart from those of `--host`.
pub(crate) fn list_local_hosts(listen: SocketAddr) -> Vec<String> {
    let mut addresses = vec![listen.ip()];
    if listen.ip().is_unspecified() {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        addresses = interfaces.iter().map(if_addrs::Interface::ip).collect();
    }
    let addresses = addresses.into_iter().map(|address| address.to_string());
    addresses
        .chain(["localhost".into(), get_host_name()])
        .collect()
}

pub(crate) fn check_host(host: &str) -> Result<()> {
    ServerName::try_from(host).map(drop).map_err(|_| {
        Error::Invalid(format!(
            "{host:?} is neither a host name nor an IP address; specify it without a scheme or a port"
        ))
    })
}

/// The host of a coordinator's URL.
pub(crate) fn parse_host(url: &str) -> Result<String> {
    let uri = url.parse::<Uri>().ok();
    let secure = uri.filter(|uri| uri.scheme_str() == Some("https"));
    let host = secure.as_ref().and_then(Uri::host).ok_or_else(|| {
        Error::Invalid(format!(
            "{url:?} is not a coordinator's address; write it like https://fed.example.org:50051"
        ))
    })?;
    let host = host.trim_start_matches('[').trim_end_matches(']');
    check_host(host).map(|()| host.into())
}
