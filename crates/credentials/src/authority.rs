//! The certificate authority: `authority.json`, and a record for each client under `clients/`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ServerTlsConfig};

use crate::certificate::{CertificateInfo, CertifiedKey, MAX_VALIDITY, decode_pem};
use crate::names::{check_host, list_local_hosts, parse_host};
use crate::private_file;
use crate::{AuthError, ClientCredentials, Error, Result, check_name};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct CertificateAuthority {
    directory: PathBuf,
    root: CertifiedKey,
}

/// The valid certificate of a client name.
#[derive(Serialize, Deserialize)]
struct ClientRecord {
    fingerprint: String,
    /// Of a renewed certificate that has not been used. Both are valid until then, because the
    /// client may have failed to store it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    renewal: Option<String>,
    revoked: bool,
    /// The coordinator's host name in this client's credentials.
    host: Option<String>,
    /// The whole URL in its credentials. Release 0.1.0 did not record it.
    server: Option<String>,
}

/// The state of a client's credentials after a check-in.
pub struct CredentialStatus {
    /// The Unix time in seconds at which the presented certificate expires.
    pub expires_at: i64,
    /// In PEM, if a renewal was requested.
    pub renewed_certificate: Option<String>,
}

impl CertificateAuthority {
    /// Creates the authority if `directory` has none.
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("authority.json");
        let root: CertifiedKey = private_file::read_or_create_json(
            &path,
            "the certificate authority",
            CertifiedKey::new_authority,
        )?;
        if !root.is_valid() {
            return Err(Error::file(
                &path,
                "it is corrupt; restore it from a backup",
            ));
        }
        let directory = directory.into();
        Ok(Self { directory, root })
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Whether credentials were ever issued to `name`.
    pub fn has_client(&self, name: &str) -> bool {
        self.get_record_path(name).is_ok_and(|path| path.exists())
    }

    /// The coordinator's URL in the credentials that `name` was last given.
    pub fn find_server_url(&self, name: &str) -> Option<String> {
        self.find_record(name)?.server
    }

    /// Excludes other processes that call this, until the result is dropped.
    pub fn lock_records(&self) -> Result<File> {
        let path = self.directory.join("lock");
        let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
        locked.map_err(|error| Error::file(&path, format!("cannot lock it: {error}")))
    }

    /// Changes whenever a record does.
    pub fn get_modification_time(&self) -> Option<SystemTime> {
        self.directory
            .join("clients")
            .metadata()
            .ok()?
            .modified()
            .ok()
    }

    /// Whether `path` holds credentials that another authority signed.
    pub fn is_foreign_file(&self, path: &Path) -> bool {
        ClientCredentials::read_issuer(path).is_some_and(|issuer| issuer != self.root.certificate)
    }

    /// Writes credentials for `name` to `output_path`, replacing any file there. Earlier
    /// credentials of that name are revoked, but only after the new ones are durable.
    pub fn issue_credentials(
        &self,
        name: &str,
        server: Option<&str>,
        validity: Duration,
        output_path: &Path,
    ) -> Result<ClientCredentials> {
        let path = self.get_record_path(name)?;
        let host = server.map(parse_host).transpose()?;
        let validity = validity
            .try_into()
            .unwrap_or(MAX_VALIDITY)
            .min(MAX_VALIDITY);
        let certified_key = self.root.sign_client(name, validity)?;
        let credentials = ClientCredentials::new(server, &self.root.certificate, certified_key)
            .ok_or_else(|| Error::Invalid(format!("cannot create credentials for {name}")))?;
        let record = ClientRecord {
            fingerprint: credentials.certificate_info.fingerprint.clone(),
            renewal: None,
            revoked: false,
            host,
            server: server.map(Into::into),
        };
        let staged_record = private_file::stage_json(&path, &record)?;
        credentials.save(output_path)?;
        staged_record.commit().map_err(Error::from_write(&path))?;
        Ok(credentials)
    }

    /// Takes effect immediately, in a running coordinator too.
    pub fn revoke_credentials(&self, name: &str) -> Result<()> {
        let path = self.get_record_path(name)?;
        if !path.exists() {
            let reason = format!("this authority has issued no credentials named {name}");
            return Err(Error::file(&self.directory, reason));
        }
        let record = ClientRecord {
            revoked: true,
            ..ClientRecord::read(&path)?
        };
        private_file::write_json(&path, &record)
    }

    /// The name of the client that presented these certificates, which TLS has verified.
    pub fn authenticate_client(
        &self,
        peer: Option<&[CertificateDer]>,
    ) -> std::result::Result<String, AuthError> {
        self.find_valid_record(peer).map(|(info, _)| info.name)
    }

    /// Renews the certificate of `peer` for the key in `signing_request`, if there is one. If `peer`
    /// is itself a renewal, this revokes the certificate that it replaces.
    pub fn renew_certificate(
        &self,
        peer: &[CertificateDer],
        signing_request: Option<&[u8]>,
    ) -> Result<CredentialStatus> {
        let (info, record) = self.find_valid_record(Some(peer))?;
        let mut status = CredentialStatus {
            expires_at: info.expires.unix_timestamp(),
            renewed_certificate: None,
        };
        if signing_request.is_none() && record.fingerprint == info.fingerprint {
            return Ok(status);
        }
        status.renewed_certificate = signing_request
            .map(|request| self.root.sign_renewal(&info, request))
            .transpose()?;
        let renewed = (status.renewed_certificate.as_deref())
            .and_then(|pem| CertificateInfo::parse(&decode_pem(pem)?));
        // Read again under the lock, so that a concurrent revocation is not overwritten.
        let _lock = self.lock_records()?;
        let record = ClientRecord {
            fingerprint: info.fingerprint,
            renewal: renewed.map(|renewed| renewed.fingerprint),
            ..self.find_valid_record(Some(peer))?.1
        };
        private_file::write_json(&self.get_record_path(&info.name)?, &record)?;
        Ok(status)
    }

    fn find_valid_record(
        &self,
        peer: Option<&[CertificateDer]>,
    ) -> std::result::Result<(CertificateInfo, ClientRecord), AuthError> {
        let certificate_info = peer.and_then(|chain| CertificateInfo::parse(chain.first()?));
        let certificate_info = certificate_info.ok_or(AuthError::NoCredentials)?;
        match self.find_record(&certificate_info.name) {
            None => Err(AuthError::Unknown(certificate_info.name)),
            Some(record) if !record.accepts_fingerprint(&certificate_info.fingerprint) => {
                Err(AuthError::Revoked(certificate_info.name))
            }
            Some(_) if certificate_info.has_expired() => {
                Err(AuthError::Expired(certificate_info.name))
            }
            Some(record) => Ok((certificate_info, record)),
        }
    }

    /// Requires a client certificate, and presents a new one, whose key is never stored, for this
    /// machine's names, the hosts in all issued credentials, and `extra_hosts`.
    pub fn build_server_tls(
        &self,
        listen: SocketAddr,
        extra_hosts: &[String],
    ) -> Result<ServerTlsConfig> {
        extra_hosts.iter().try_for_each(|host| check_host(host))?;
        let records = fs::read_dir(self.directory.join("clients")).into_iter();
        let files = records.flatten().flatten();
        let issued_hosts = files.filter_map(|file| ClientRecord::read(&file.path()).ok()?.host);
        let hosts: BTreeSet<_> = issued_hosts
            .chain(list_local_hosts(listen))
            .chain(extra_hosts.iter().cloned())
            .collect();
        let certified_key = self.root.sign_coordinator(hosts.into_iter().collect())?;
        Ok(ServerTlsConfig::new()
            .identity(certified_key.to_identity())
            .client_ca_root(Certificate::from_pem(&self.root.certificate))
            .timeout(HANDSHAKE_TIMEOUT))
    }

    fn get_record_path(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        Ok(self.directory.join("clients").join(format!("{name}.json")))
    }

    fn find_record(&self, name: &str) -> Option<ClientRecord> {
        ClientRecord::read(&self.get_record_path(name).ok()?).ok()
    }
}

impl ClientRecord {
    fn accepts_fingerprint(&self, fingerprint: &str) -> bool {
        let is_renewal = self.renewal.as_deref() == Some(fingerprint);
        !self.revoked && (self.fingerprint == fingerprint || is_renewal)
    }

    fn read(path: &Path) -> Result<Self> {
        private_file::read_json(path, "a client's record")
    }
}
