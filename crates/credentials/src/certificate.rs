//! Issues and parses X.509 certificates.

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::{Result, check_name};

pub(crate) const MAX_VALIDITY: Duration = Duration::days(20 * 365);
/// Certificates start in the past, to tolerate clock skew.
const MAX_CLOCK_SKEW: Duration = Duration::DAY;

/// A certificate and its private key, as PEM.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CertifiedKey {
    pub certificate: String,
    pub key: String,
}

impl CertifiedKey {
    pub fn new_authority() -> Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = build_params(&derive_subject("Federation", &key), vec![], MAX_VALIDITY)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// For both ends of a connection. rcgen's default validity, 1975 to 4096, suits any clock.
    pub fn new_self_signed(host: &str) -> Result<Self> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new([host.into()])?;
        params
            .distinguished_name
            .push(DnType::CommonName, derive_subject("Loopback", &key));
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Valid only for client authentication, so that no client can impersonate the coordinator.
    pub fn sign_client(&self, name: &str, validity: Duration) -> Result<Self> {
        let usage = ExtendedKeyUsagePurpose::ClientAuth;
        self.sign_certificate(build_params(name, vec![], validity)?, usage)
    }

    pub fn sign_coordinator(&self, hosts: Vec<String>) -> Result<Self> {
        let usage = ExtendedKeyUsagePurpose::ServerAuth;
        self.sign_certificate(build_params("coordinator", hosts, MAX_VALIDITY)?, usage)
    }

    fn sign_certificate(
        &self,
        params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Self> {
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: self.sign_public_key(params, usage, &key)?,
            key: key.serialize_pem(),
        })
    }

    /// A certificate like `current`, for the key of `request`. Nothing else in `request` is used.
    pub fn sign_renewal(&self, current: &CertificateInfo, request: &[u8]) -> Result<String> {
        let request = CertificateSigningRequestParams::from_der(&request.into())?;
        let params = build_params(&current.name, vec![], current.validity)?;
        let usage = ExtendedKeyUsagePurpose::ClientAuth;
        self.sign_public_key(params, usage, &request.public_key)
    }

    fn sign_public_key(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
        key: &impl PublicKeyData,
    ) -> Result<String> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        Ok(params.signed_by(key, &issuer)?.pem())
    }

    /// Whether the certificate and the key parse, and have the same public key.
    pub fn is_valid(&self) -> bool {
        let compare_keys = || {
            let der = decode_pem(&self.certificate)?;
            let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
            let key = KeyPair::from_pem(&self.key).ok()?;
            Some(*certificate.public_key().subject_public_key.data == *key.public_key_raw())
        };
        compare_keys() == Some(true)
    }

    pub fn to_identity(&self) -> tonic::transport::Identity {
        tonic::transport::Identity::from_pem(&self.certificate, &self.key)
    }
}

/// A unique subject lets a client tell a foreign issuer from a forged signature.
fn derive_subject(prefix: &str, key: &KeyPair) -> String {
    format!(
        "{prefix} {:.16}",
        blake3::hash(key.public_key_raw()).to_hex().as_str()
    )
}

fn build_params(name: &str, hosts: Vec<String>, validity: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - MAX_CLOCK_SKEW;
    // `not_after` is inclusive.
    params.not_after = now + validity - Duration::SECOND;
    Ok(params)
}

pub(crate) fn decode_pem(pem: &str) -> Option<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).ok()
}

/// The fields of a client's certificate. TLS verifies its signature.
#[derive(Clone)]
pub(crate) struct CertificateInfo {
    pub name: String,
    pub expires: OffsetDateTime,
    /// The time from issue to expiry.
    pub validity: Duration,
    pub fingerprint: String,
}

impl CertificateInfo {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let name = certificate.subject().iter_common_name().next()?;
        let name = name.as_str().ok().filter(|name| check_name(name).is_ok())?;
        let period = certificate.validity();
        let (start, expires) = (
            period.not_before.to_datetime(),
            period.not_after.to_datetime(),
        );
        Some(Self {
            name: name.into(),
            expires,
            validity: expires - start - MAX_CLOCK_SKEW + Duration::SECOND,
            fingerprint: blake3::hash(der).to_string(),
        })
    }

    pub fn has_expired(&self) -> bool {
        OffsetDateTime::now_utc().unix_timestamp() > self.expires.unix_timestamp()
    }
}
