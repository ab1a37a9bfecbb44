//! A coordinator's options, and the checks that need no client.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fed_credentials::{CertificateAuthority, LoopbackSecret};
use fed_federation::server::ServerApp;
use fed_federation::{AppConfig, FederationSettings};
use fed_secagg::{MAX_COHORT_SIZE, MIN_COHORT_SIZE};
use fed_shell::format_command_with;

use crate::run_directory::manifest::ManifestSettings;

pub struct CoordinatorOptions {
    pub app: Arc<dyn ServerApp>,
    pub settings: FederationSettings,
    pub app_config: AppConfig,
    pub seed: u64,
    /// `None` creates a directory under `runs/`. An existing run resumes.
    pub output_directory: Option<PathBuf>,
    /// The number of clients to wait for before the first round.
    pub min_available_clients: usize,
    /// Whether a long wait suggests `--min-clients`, which only `fed-server` has.
    pub suggests_min_clients: bool,
    pub listen_address: SocketAddr,
    pub status_address: Option<SocketAddr>,
    pub tls: Tls,
    /// For the report of a simulation.
    pub(crate) dataset_name: Option<String>,
    /// `None` identifies the run by `app_config`.
    pub(crate) manifest_settings: Option<ManifestSettings>,
}

#[derive(Clone)]
pub enum Tls {
    /// Admits the clients that `authority` has certified, under the names in their certificates.
    Certified {
        authority: CertificateAuthority,
        /// Names for the server certificate, besides this machine's and those in credentials.
        hosts: Vec<String>,
    },
    /// Admits any client that has the secret, under the name that it claims.
    Loopback(LoopbackSecret),
}

impl CoordinatorOptions {
    /// Seed 0, on a free loopback port, waiting for all clients.
    pub fn new(app: Arc<dyn ServerApp>, settings: FederationSettings, tls: Tls) -> Self {
        Self {
            app,
            app_config: AppConfig::from_settings(&settings),
            seed: 0,
            output_directory: None,
            min_available_clients: settings.client_count,
            suggests_min_clients: false,
            listen_address: (Ipv4Addr::LOCALHOST, 0).into(),
            status_address: None,
            tls,
            dataset_name: None,
            manifest_settings: None,
            settings,
        }
    }

    pub(crate) fn get_manifest_settings(&self) -> ManifestSettings {
        let settings = self.manifest_settings.clone();
        let settings =
            settings.unwrap_or_else(|| ManifestSettings::from_app_config(&self.app_config));
        settings.with_flag("--seed", self.seed)
    }

    pub(crate) fn validate_values(&self) -> Result<()> {
        ensure!(
            matches!(self.tls, Tls::Certified { .. }) || self.listen_address.ip().is_loopback(),
            "{} is reachable from other machines, so it needs a certificate authority",
            self.listen_address
        );
        let settings = &self.settings;
        let (client_count, minimum) = (settings.client_count, settings.get_min_client_count());
        ensure!(
            client_count >= minimum,
            "too few clients to mask a sum ({client_count}): it needs {minimum}, each with its own \
             data. Run: {}",
            format_command_with(&[("--clients", &minimum.to_string()), ("--fraction", "1")])
        );
        if let Some(fraction) = find_valid_fraction(settings) {
            let command = format_command_with(&[("--fraction", &fraction.to_string())]);
            let size = settings.get_cohort_size();
            if size > MAX_COHORT_SIZE {
                bail!("a cohort of {size} is over the limit of {MAX_COHORT_SIZE}. Run: {command}");
            }
            bail!(
                "a cohort of {size} is too small to mask: it needs {MIN_COHORT_SIZE} clients. Run: {command}"
            );
        }
        let requested = self.min_available_clients;
        let nearest = requested.clamp(minimum, client_count);
        ensure!(
            requested == nearest,
            "--min-clients is {requested}; it must be from {minimum} to {client_count}. Run: {}",
            format_command_with(&[("--min-clients", &nearest.to_string())])
        );
        Ok(())
    }
}

/// If the cohort is too small or too large, the shortest `--fraction` that gives the nearest valid size.
pub fn find_valid_fraction(settings: &FederationSettings) -> Option<f64> {
    let masks_rounds = settings.secure_aggregation && settings.rounds > 0;
    let min_size = if masks_rounds { MIN_COHORT_SIZE } else { 1 };
    let valid_size = settings.get_cohort_size().clamp(min_size, MAX_COHORT_SIZE);
    (valid_size != settings.get_cohort_size()).then(|| {
        let (size, client_count) = (valid_size as f64, settings.client_count as f64);
        let exact = size / client_count;
        (1..9)
            .filter_map(|digits| format!("{exact:.digits$}").parse::<f64>().ok())
            .find(|fraction| (fraction * client_count).round() == size)
            .unwrap_or(exact)
    })
}

pub fn parse_listen_address(text: &str) -> Result<SocketAddr> {
    let addresses = text
        .to_socket_addrs()
        .map_err(|error| anyhow!("{error}; write HOST:PORT"))?;
    // Clients connect to 127.0.0.1 by default, so `localhost` should resolve to that.
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .context("the host name has no address")
}
