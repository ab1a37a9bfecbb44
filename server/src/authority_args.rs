//! The flag that locates the certificate authority.

use std::path::PathBuf;

use anyhow::Result;
use fed_credentials::CertificateAuthority;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct AuthorityArgs {
    /// The directory of the certificate authority that signs credentials [default: in the user's data directory]
    #[arg(long, env = "FED_AUTHORITY", value_name = "DIR")]
    pub authority: Option<PathBuf>,
}

impl AuthorityArgs {
    pub fn open(&self) -> Result<CertificateAuthority> {
        let get_default = || fed_storage::get_data_directory().map(|data| data.join("authority"));
        let directory = self.authority.clone().map_or_else(get_default, Ok);
        Ok(CertificateAuthority::open(&directory?)?)
    }
}
