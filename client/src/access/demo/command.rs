//! The demo's flags and listener.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fed_client::service::{Listener, Service, ServiceSettings, Store};
use fed_database::{Database, DatabaseUrl};
use fed_storage::StorageKey;

use super::routes::create_router;
use super::shard::ShardWriter;
use crate::access::output::print_line;

/// Serves a local page that enrols a user, and then verifies their logins and their typing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-client demo --out my-typing")]
pub struct Args {
    /// The port on 127.0.0.1 [default: any free port]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// How many keys to enrol on
    #[arg(long, default_value_t = 500, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(300..=10_000))]
    keys: u16,
    /// A trained model [default: the pretrained model]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Where the page's Save button writes a shard [default: a new directory under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run_demo(args: Args) -> Result<()> {
    let model = fed_model::Model::load_or_pretrained(args.model.as_deref())?;
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    runtime.block_on(async {
        let url = DatabaseUrl::from_file(directory.path().join("demo.sqlite"));
        // The key is never stored, so the file that a crash leaves is unreadable.
        let get_key = |_| Ok(StorageKey::generate());
        let store = Store::open(Database::connect(&url).await?, 1, get_key).await?;
        let service = Service::start(store, model, ServiceSettings::default()).await?;
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, args.port).into()).await;
        let listener = listener.with_context(|| {
            let command = fed_shell::format_command_with(&[("--port", "0")]);
            format!("cannot listen on port {}; try: {command}", args.port)
        })?;
        print_line(listener.get_url()?)?;
        tracing::info!("open that address in a browser; Ctrl-C ends the demo");
        let port = listener.get_address()?.port();
        let router = create_router(service, ShardWriter::new(args.out), args.keys, port);
        Ok(listener
            .serve_until(router, fed_cli::wait_for_signal())
            .await?)
    })
}
