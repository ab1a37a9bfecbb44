//! The flags of `fed-client serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use fed_access::RetentionLimits;
use fed_database::{Database, DatabaseUrl};
use fed_model::Model;

use super::api::create_router;
use super::engine::{Service, ServiceSettings};
use super::federation::FederationArgs;
use super::limits::MAX_CONNECTION_COUNT;
use super::listener::Listener;
use super::secrets::{get_service_path, load_api_key, load_storage_key};
use super::store::Store;

/// Serves enrolment and verification to applications, over HTTP
///
/// Calls send `Authorization: Bearer KEY` with the key in FED_API_KEY, and FED_STORAGE_KEY encrypts
/// the profiles. A key that is not set is generated into the data directory; PostgreSQL needs
/// FED_STORAGE_KEY. /openapi.json describes the calls.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-client serve --listen 127.0.0.1:8080")]
pub struct ServeArgs {
    /// An address other than loopback needs --tls-cert or --behind-proxy
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// A PEM certificate chain, to serve HTTPS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy ends TLS, and only that proxy can reach --listen
    #[arg(long)]
    behind_proxy: bool,
    /// postgres://USER:PASSWORD@HOST/NAME, or a SQLite file [default: one in the data directory]
    #[arg(
        long,
        value_name = "URL",
        env = "FED_DATABASE_URL",
        hide_env_values = true
    )]
    database: Option<String>,
    /// The model of new profiles, until --credentials brings another [default: the federation's, or the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Consecutive failed attempts after which a user must wait before each further one
    #[arg(long, value_name = "N", default_value_t = ServiceSettings::default().max_failure_count)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_failures: u32,
    /// Refuse to create more users than this
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    max_users: u32,
    #[command(flatten)]
    federation: FederationArgs,
}

impl ServeArgs {
    /// Serves until SIGINT or SIGTERM.
    pub fn run_service(self) -> Result<()> {
        let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
        let result = runtime.block_on(self.serve_until_signal());
        // A training step may still be running, and its result is not needed.
        runtime.shutdown_background();
        result
    }

    async fn serve_until_signal(self) -> Result<()> {
        let is_loopback = self.listen.ip().to_canonical().is_loopback();
        ensure!(
            is_loopback || self.tls_cert.is_some() || self.behind_proxy,
            "--listen {} is not a loopback address, so keystrokes and the API key need TLS; add \
             --tls-cert FILE --tls-key FILE, or --behind-proxy if a proxy ends TLS",
            self.listen
        );
        let api_key = load_api_key(!is_loopback || self.behind_proxy)?;
        let federation = self.federation.load_federation()?;
        let model = Model::load_or_pretrained(self.model.as_deref())?;
        let url: DatabaseUrl = match &self.database {
            Some(text) => text.parse()?,
            None => DatabaseUrl::from_file(get_service_path("service.sqlite")?),
        };
        let database = Database::connect(&url).await?;
        let get_key = |is_in_use| load_storage_key(&url, is_in_use);
        let store = Store::open(database.clone(), self.max_users, get_key).await?;
        let settings = ServiceSettings {
            max_failure_count: self.max_failures,
            retention: federation.as_ref().map(|_| RetentionLimits::default()),
            follows_federation: federation.is_some() || self.model.is_none(),
        };
        let service = Service::start(store, model, settings).await?;

        fed_cli::raise_descriptor_limit(MAX_CONNECTION_COUNT);
        let mut listener = Listener::bind(self.listen).await.with_context(|| {
            let command = fed_shell::format_command_with(&[("--listen", "127.0.0.1:0")]);
            format!("cannot listen on {}; try: {command}", self.listen)
        })?;
        if let Some((chain_path, key_path)) = self.tls_cert.zip(self.tls_key) {
            listener.enable_tls(&chain_path, &key_path)?;
        }
        let service_url = listener.get_url()?;
        tracing::info!(
            event = "listening",
            "serving {service_url} from the database {url}"
        );
        fed_cli::print_result(service_url);
        let membership = federation.map(|f| tokio::spawn(f.contend_for_lease(service.clone())));
        let router = create_router(service, &api_key);
        let signal = listener
            .serve_until(router, fed_cli::wait_for_signal())
            .await;
        membership.inspect(|task| task.abort());
        database.close().await;
        signal.context("cannot listen for signals")
    }
}
