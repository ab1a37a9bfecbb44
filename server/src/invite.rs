//! `fed-server invite` and `fed-server revoke`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use fed_cli::print_result;
use fed_credentials::{CertificateAuthority, ClientCredentials, check_name, get_host_name};
use fed_shell::{escape_controls, format_command_with, format_current_command};

use crate::authority_args::AuthorityArgs;

/// Write a credentials file for each new client
#[derive(clap::Args)]
#[command(after_help = "Example:
  fed-server invite --count 100 --server https://fed.example.org:50051 --out invitations
  fed-client --data SHARD --credentials invitations/client-000.credentials")]
pub struct InviteArgs {
    /// How many clients to invite, as client-000 and onwards
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// Invite a client under this name instead; may be repeated
    #[arg(long, conflicts_with = "count")]
    name: Vec<String>,
    /// Renew the named clients' credentials; their earlier ones are revoked
    #[arg(long, requires = "name")]
    replace: bool,
    /// The coordinator's URL [default: as in the replaced credentials, or https://THIS_MACHINE:50051]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The validity of the credentials, in days
    #[arg(long, default_value_t = 365, value_parser = value_parser!(u32).range(1..=3650))]
    days: u32,
    /// The output directory
    #[arg(long = "out", default_value = "invitations", value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    authority: AuthorityArgs,
}

impl InviteArgs {
    /// Prints each file's path.
    pub fn run(self) -> Result<()> {
        let authority = self.authority.open()?;
        let _lock = authority.lock_records()?;
        let names = self.select_names(&authority)?;
        let mut servers = BTreeSet::new();
        let validity = Duration::from_hours(24 * u64::from(self.days));
        for name in &names {
            let path = ClientCredentials::get_path(&self.output_directory, name);
            let server = (self.server.clone())
                .or_else(|| authority.find_server_url(name))
                .unwrap_or_else(|| format!("https://{}:50051", get_host_name()));
            authority.issue_credentials(name, Some(&server), validity, &path)?;
            servers.insert(server);
            print_result(escape_controls(path.display()));
        }
        tracing::info!(
            event = "credentials_issued",
            count = names.len(),
            "issued {} credentials file(s) for {}, valid for {} days, with the certificate authority \
             in {}; each contains a private key, so transfer it over a secure channel",
            names.len(),
            Vec::from_iter(servers).join(", "),
            self.days,
            escape_controls(authority.get_directory().display()),
        );
        Ok(())
    }

    /// Checks all names before any credentials are issued, so that an error changes nothing.
    fn select_names(&self, authority: &CertificateAuthority) -> Result<Vec<String>> {
        let mut names = self.name.clone();
        names.sort_unstable();
        names.dedup();
        if names.is_empty() {
            let numbered = (0u32..).map(|number| format!("client-{number:03}"));
            let unused = numbered.filter(|name| !authority.has_client(name));
            names.extend(unused.take(self.count as usize));
        }
        for name in &names {
            check_name(name)?;
            ensure!(
                self.replace || !authority.has_client(name),
                "{name} already has credentials; to revoke them and issue new ones, run: {} --replace",
                format_current_command()
            );
            let path = ClientCredentials::get_path(&self.output_directory, name);
            ensure!(
                !path.exists() || (self.replace && !authority.is_foreign_file(&path)),
                "{} already exists, and is unchanged; specify a new directory: {}",
                escape_controls(path.display()),
                format_command_with(&[("--out", "NEW_DIR")])
            );
        }
        Ok(names)
    }
}

/// Revoke clients' credentials, also in a running coordinator
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-server revoke client-007")]
pub struct RevokeArgs {
    /// The clients' names, as in the names of their files
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    authority: AuthorityArgs,
}

impl RevokeArgs {
    pub fn run(self) -> Result<()> {
        let authority = self.authority.open()?;
        let _lock = authority.lock_records()?;
        for name in &self.names {
            authority.revoke_credentials(name)?;
            print_result(format_args!("revoked {name}"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn a_second_invite_adds_clients_and_replaces_none_without_the_flag() {
        let directory = tempfile::tempdir().unwrap();
        let invite = |authority: &str, flags: &str| {
            let mut command = vec!["invite".into(), "--out".into(), directory.path().into()];
            command.extend(["--authority".into(), directory.path().join(authority)]);
            command.extend(flags.split_whitespace().map(PathBuf::from));
            let parser = InviteArgs::augment_args(clap::Command::new("invite"));
            InviteArgs::from_arg_matches(&parser.get_matches_from(command))?.run()
        };
        let read_file = |name| std::fs::read(ClientCredentials::get_path(directory.path(), name));
        invite("a", "--count 2").unwrap();
        let first = read_file("client-000").unwrap();
        invite("a", "").unwrap();
        assert!(read_file("client-002").is_ok());

        assert!(invite("a", "--name new --name client-000").is_err());
        assert!(invite("a", "--name new --server http://host").is_err());
        assert!(invite("another", "").is_err());
        assert!(invite("another", "--name client-000 --replace").is_err());
        assert!(read_file("new").is_err());
        assert_eq!(read_file("client-000").unwrap(), first);
        invite("a", "--name client-000 --replace").unwrap();
        assert_ne!(read_file("client-000").unwrap(), first);
    }
}
