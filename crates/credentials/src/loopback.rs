//! Mutual TLS between the programs of one local user, without a certificate authority.

use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, ClientTlsConfig, ServerTlsConfig};

use crate::authority::HANDSHAKE_TIMEOUT;
use crate::certificate::CertifiedKey;
use crate::{Error, Result, private_file};

const FILE_NAME: &str = "loopback.json";

/// The name in the certificate, whichever loopback address a client connects to.
const HOST: &str = "localhost";

/// A self-signed certificate and its key. Each peer presents it and trusts no other, so a peer
/// without the key can neither join nor impersonate the coordinator, and the key is never sent.
#[derive(Clone)]
pub struct LoopbackSecret(CertifiedKey);

impl LoopbackSecret {
    /// A secret for one process, which is stored nowhere.
    pub fn generate() -> Result<Self> {
        CertifiedKey::new_self_signed(HOST).map(Self)
    }

    /// The secret in `data_directory`. Whichever program needs it first creates it.
    pub fn open(data_directory: &Path) -> Result<Self> {
        let path = Self::get_path(data_directory);
        let certified_key: CertifiedKey =
            private_file::read_or_create_json(&path, "a loopback secret", || {
                Ok(Self::generate()?.0)
            })?;
        let reason = if !certified_key.is_valid() {
            "it is corrupt"
        } else if private_file::is_accessible_to_others(&path) {
            "other users have access to it"
        } else {
            return Ok(Self(certified_key));
        };
        let remedy =
            "delete it and restart the coordinator and its clients, which create a new one";
        Err(Error::file(&path, format!("{reason}; {remedy}")))
    }

    pub fn get_path(data_directory: &Path) -> PathBuf {
        data_directory.join(FILE_NAME)
    }

    pub fn build_server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(self.0.to_identity())
            .client_ca_root(Certificate::from_pem(&self.0.certificate))
            .timeout(HANDSHAKE_TIMEOUT)
    }

    pub fn build_client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .domain_name(HOST)
            .ca_certificate(Certificate::from_pem(&self.0.certificate))
            .identity(self.0.to_identity())
    }
}
