//! Checks a client's certificate against the authority for as long as the client is connected.

use std::sync::Arc;
use std::time::Duration;

use fed_credentials::{CertificateAuthority, CredentialStatus};
use tokio::sync::watch;
use tonic::Status;
use tonic::transport::CertificateDer;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// File systems round modification times by up to two seconds, which can hide a second change.
const POLLS_PER_CHANGE: u32 = 3;

/// An authority whose records another process may change.
#[derive(Clone)]
pub struct WatchedAuthority {
    authority: Arc<CertificateAuthority>,
    changes: watch::Receiver<()>,
}

impl WatchedAuthority {
    /// Polls until the last clone is dropped.
    pub fn spawn(authority: CertificateAuthority) -> Self {
        let authority = Arc::new(authority);
        let (notifier, changes) = watch::channel(());
        let polled = authority.clone();
        tokio::spawn(async move {
            let (mut last_modified, mut remaining_polls) = (None, 0);
            while !notifier.is_closed() {
                let modified = polled.get_modification_time();
                if modified != last_modified {
                    (last_modified, remaining_polls) = (modified, POLLS_PER_CHANGE);
                }
                if remaining_polls > 0 {
                    remaining_polls -= 1;
                    notifier.send_replace(());
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        });
        Self { authority, changes }
    }

    /// `chain` has passed the TLS handshake.
    pub fn bind_certificate(&self, chain: Arc<Vec<CertificateDer<'static>>>) -> PeerCertificate {
        PeerCertificate {
            issuer: self.clone(),
            chain,
        }
    }
}

#[derive(Clone)]
pub struct PeerCertificate {
    issuer: WatchedAuthority,
    chain: Arc<Vec<CertificateDer<'static>>>,
}

impl PeerCertificate {
    /// The client's name, unless the certificate has been revoked or replaced, or has expired.
    pub fn verify_name(&self) -> Result<String, Status> {
        let name = self.issuer.authority.authenticate_client(Some(&self.chain));
        name.map_err(|reason| Status::unauthenticated(reason.to_string()))
    }

    /// Blocks. See [`CertificateAuthority::renew_certificate`].
    pub fn renew_certificate(
        &self,
        request: Option<&[u8]>,
    ) -> fed_credentials::Result<CredentialStatus> {
        self.issuer
            .authority
            .renew_certificate(&self.chain, request)
    }

    /// Completes once the certificate is revoked or replaced.
    pub async fn wait_until_rejected(mut self) -> Status {
        loop {
            if self.issuer.changes.changed().await.is_err() {
                return Status::unavailable("the coordinator is stopping");
            }
            if let Err(rejection) = self.verify_name() {
                return rejection;
            }
        }
    }
}
