//! A client's credentials file: the coordinator's URL, the CA certificate, and a certificate and key.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{CertificateParams, KeyPair};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::certificate::{CertificateInfo, CertifiedKey, decode_pem};
use crate::error::format_renewal_hint;
use crate::names::parse_host;
use crate::private_file;
use crate::{Error, Result};

const EXTENSION: &str = "credentials";
const FILE_KIND: &str = "a credentials file from `fed-server invite`";

/// A client's credentials. They contain its private key.
#[derive(Clone)]
pub struct ClientCredentials {
    content: StoredCredentials,
    pub(crate) certificate_info: CertificateInfo,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredCredentials {
    server: Option<String>,
    authority: String,
    #[serde(flatten)]
    certified_key: CertifiedKey,
}

/// A new private key, and the request to certify it. The key never leaves the client.
pub struct RenewalRequest {
    key: String,
    /// PKCS #10, in DER.
    pub signing_request: Vec<u8>,
}

impl ClientCredentials {
    pub(crate) fn new(
        server: Option<&str>,
        authority: &str,
        certified_key: CertifiedKey,
    ) -> Option<Self> {
        let certificate_info = CertificateInfo::parse(&decode_pem(&certified_key.certificate)?)?;
        decode_pem(authority)?;
        server.map(parse_host).transpose().ok()?;
        certified_key.is_valid().then(|| Self {
            certificate_info,
            content: StoredCredentials {
                server: server.map(Into::into),
                authority: authority.into(),
                certified_key,
            },
        })
    }

    /// The path of the credentials of `name` in `directory`.
    pub fn get_path(directory: &Path, name: &str) -> PathBuf {
        directory.join(format!("{name}.{EXTENSION}"))
    }

    /// Fails if the credentials have expired.
    pub fn read(path: &Path) -> Result<Self> {
        let content: StoredCredentials = private_file::read_json(path, FILE_KIND)?;
        let credentials = Self::new(
            content.server.as_deref(),
            &content.authority,
            content.certified_key,
        );
        let credentials =
            credentials.ok_or_else(|| Error::file(path, "it is corrupt; copy it again"))?;
        if credentials.certificate_info.has_expired() {
            let (date, hint) = (
                credentials.certificate_info.expires.date(),
                format_renewal_hint(credentials.get_name()),
            );
            let reason = format!("these credentials expired on {date}; {hint}");
            return Err(Error::file(path, reason));
        }
        Ok(credentials)
    }

    /// The certificate of the authority that signed the credentials in `path`, expired or not.
    pub(crate) fn read_issuer(path: &Path) -> Option<String> {
        private_file::read_json::<StoredCredentials>(path, FILE_KIND)
            .ok()
            .map(|content| content.authority)
    }

    /// Credentials for each shard, from one file or from a directory. A directory has a file named after
    /// each shard, or else exactly one file for each, and then they are paired in order.
    pub fn read_for_shards(path: &Path, shard_ids: &[String]) -> Result<Vec<Self>> {
        let files = Self::find_for_shards(path, shard_ids)?;
        let credentials = files.iter().map(|file| Self::read(file));
        let credentials = credentials.collect::<Result<Vec<_>>>()?;
        let mut names: Vec<_> = credentials.iter().map(Self::get_name).collect();
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) {
            let reason =
                format!("two files are for {name}, and each client needs its own identity");
            return Err(Error::file(path, reason));
        }
        Ok(credentials)
    }

    /// The files that [`Self::read_for_shards`] reads.
    pub fn find_for_shards(path: &Path, shard_ids: &[String]) -> Result<Vec<PathBuf>> {
        let named_files: Vec<_> = shard_ids
            .iter()
            .map(|id| Self::get_path(path, id))
            .collect();
        let files = match path.is_dir() {
            false => vec![path.into()],
            true if named_files.iter().all(|file| file.is_file()) => named_files,
            true => list_credentials_files(path)?,
        };
        if files.len() != shard_ids.len() {
            let (file_count, shard_count) = (files.len(), shard_ids.len());
            let reason = format!(
                "{file_count} .{EXTENSION} file(s) for {shard_count} shard(s); specify one file for one shard, \
                 or a directory with one for each, as from `fed-server invite --count {shard_count} --out DIR`"
            );
            return Err(Error::file(path, reason));
        }
        Ok(files)
    }

    /// The file has mode 0600. Replaces any file at `path`.
    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        private_file::write_json(path, &self.content)
    }

    /// `None` until half of the validity has passed.
    pub fn request_renewal(&self) -> Result<Option<RenewalRequest>> {
        let info = &self.certificate_info;
        if info.expires - OffsetDateTime::now_utc() > info.validity / 2 {
            return Ok(None);
        }
        let key = KeyPair::generate()?;
        let request = CertificateParams::default().serialize_request(&key)?;
        Ok(Some(RenewalRequest {
            key: key.serialize_pem(),
            signing_request: request.der().to_vec(),
        }))
    }

    /// Replaces the file at `path` by these credentials with the coordinator's `certificate`.
    pub fn save_renewal(
        &self,
        request: RenewalRequest,
        certificate: String,
        path: &Path,
    ) -> Result<()> {
        let key = request.key;
        let certified_key = CertifiedKey { certificate, key };
        let renewed = Self::new(
            self.get_server_url(),
            &self.content.authority,
            certified_key,
        )
        .filter(|renewed| renewed.get_name() == self.get_name())
        .ok_or_else(|| {
            Error::Invalid("the renewed certificate is not for this client's name and key".into())
        })?;
        // Follows a symbolic link, instead of replacing it.
        renewed.save(&path.canonicalize().map_err(Error::from_write(path))?)
    }

    pub fn get_name(&self) -> &str {
        &self.certificate_info.name
    }

    /// The coordinator's URL.
    pub fn get_server_url(&self) -> Option<&str> {
        self.content.server.as_deref()
    }

    /// Trusts only the issuing authority, and no system root certificate.
    pub fn build_client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.content.authority))
            .identity(self.content.certified_key.to_identity())
    }
}

fn list_credentials_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).map_err(|error| Error::file(directory, error))?;
    let is_visible = |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files: Vec<_> = entries
        .flatten()
        .filter(is_visible)
        .map(|e| e.path())
        .collect();
    files.retain(|file| file.extension().is_some_and(|found| found == EXTENSION));
    files.sort();
    Ok(files)
}
