//! The coordinator's address, with the client's TLS identity.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fed_credentials::{ClientCredentials, LoopbackSecret};
use fed_proto::limits;
use fed_proto::wire::coordinator_client::CoordinatorClient;
use fed_shell::format_command_with;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";

pub(crate) type Connection = CoordinatorClient<Channel>;

#[derive(Clone)]
pub struct Address {
    /// As users write it: `http://` stands for loopback without credentials.
    url: String,
    endpoint: Endpoint,
}

impl Address {
    /// Without `url`, the one in the credentials, or else the coordinator's default.
    pub fn with_credentials(url: Option<&str>, credentials: &ClientCredentials) -> Result<Self> {
        let input = url
            .or(credentials.get_server_url())
            .unwrap_or(DEFAULT_ADDRESS);
        Self::parse(input, "https", credentials.build_client_tls())
    }

    /// For a coordinator on this machine that has the same secret.
    pub fn with_loopback_secret(url: Option<&str>, secret: &LoopbackSecret) -> Result<Self> {
        let input = url.unwrap_or(DEFAULT_ADDRESS);
        let address = Self::parse(input, "http", secret.build_client_tls())?;
        ensure!(
            !input.starts_with("https://") && is_loopback(&address.endpoint),
            "only an http:// address on this machine needs no credentials, and {input} is not that. {}",
            format_credentials_hint()
        );
        Ok(address)
    }

    fn parse(input: &str, displayed_scheme: &str, tls: ClientTlsConfig) -> Result<Self> {
        let authority = input
            .strip_prefix("http://")
            .or(input.strip_prefix("https://"))
            .unwrap_or(input);
        let endpoint = Endpoint::from_shared(format!("https://{authority}"))
            .ok()
            .filter(|_| !authority.contains("://"))
            .with_context(|| {
                format!("{input:?} is not an address; write it like http://{DEFAULT_ADDRESS}")
            })?
            .tls_config(tls)?
            .connect_timeout(limits::HANDSHAKE_TIMEOUT)
            .initial_stream_window_size(limits::STREAM_WINDOW)
            .initial_connection_window_size(limits::CONNECTION_WINDOW);
        let url = format!("{displayed_scheme}://{authority}");
        Ok(Self { url, endpoint })
    }

    pub(crate) fn uses_loopback_secret(&self) -> bool {
        self.url.starts_with("http://")
    }

    /// `connection_count` is the number of connections that this process makes.
    pub(crate) async fn connect(
        &self,
        keepalive_timeout: Duration,
        connection_count: usize,
    ) -> Result<Connection> {
        let channel = self
            .open_channel(keepalive_timeout, connection_count)
            .await?;
        Ok(CoordinatorClient::new(channel).max_decoding_message_size(limits::MAX_MESSAGE_BYTES))
    }

    pub(crate) async fn open_channel(
        &self,
        keepalive_timeout: Duration,
        connection_count: usize,
    ) -> Result<Channel> {
        let (ping_interval, ping_timeout) = limits::split_keepalive_timeout(keepalive_timeout);
        let endpoint = self
            .endpoint
            .clone()
            .max_frame_size(limits::compute_max_frame_bytes(connection_count))
            .http2_keep_alive_interval(ping_interval)
            .keep_alive_timeout(ping_timeout);
        Ok(endpoint.connect().await?)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(formatter)
    }
}

pub(crate) fn format_credentials_hint() -> String {
    let command = format_command_with(&[("--credentials", "FILE")]);
    format!("Ask the coordinator's operator to run `fed-server invite`, then run: {command}")
}

fn is_loopback(endpoint: &Endpoint) -> bool {
    let host = endpoint
        .uri()
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_credentials_only_loopback_is_accepted() {
        let secret = LoopbackSecret::generate().unwrap();
        let parse = |url| {
            Address::with_loopback_secret(Some(url), &secret).map(|address| address.to_string())
        };
        assert_eq!(parse("localhost:7").unwrap(), "http://localhost:7");
        assert_eq!(parse("http://[::1]:7").unwrap(), "http://[::1]:7");
        for (url, expected) in [
            ("http://fed.invalid:7", "--credentials"),
            ("https://127.0.0.1:7", "--credentials"),
            ("ftp://127.0.0.1:7", "not an address"),
            ("two words", "not an address"),
        ] {
            assert!(
                parse(url).unwrap_err().to_string().contains(expected),
                "{url}"
            );
        }
    }
}
