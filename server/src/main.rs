//! `fed-server`: the coordinator, and the commands that manage a fleet and its credentials.

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use fed_application::Risk;
use fed_cli::LogArgs;
use fed_config::RunConfig;
use fed_credentials::{LoopbackSecret, get_host_name};
use fed_server::AuthorityArgs;
use fed_server::fleet::{FleetArgs, FleetCoordinator, FleetOptions, ListArgs, RollbackArgs};
use fed_server::invite::{InviteArgs, RevokeArgs};
use fed_server::{
    Coordinator, CoordinatorOptions, Milestone, Observer, RunArgs, RunOptions, Tls,
    add_resume_command, parse_listen_address,
};
use fed_shell::{escape_controls, format_current_command, quote_flag, quote_word};

/// Coordinates a federation that learns to recognise users by how they type
#[derive(Parser)]
#[command(name = "fed-server", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Example:\n  fed-server --rounds 5 --clients 100 --out runs/first")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    coordinator: CoordinatorArgs,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Coordinate a fleet until stopped: start a run at each interval, and publish numbered models
    #[command(
        after_help = "Example:\n  fed-server serve --out fleet --listen 0.0.0.0:50051 --interval 24h"
    )]
    #[command(mut_arg("out", |arg| arg.required(true).help("The directory of the fleet's state; an existing fleet continues")))]
    #[command(mut_arg("clients", |arg| arg.help("The most clients that one run samples from the fleet [default: the config's, 100]")))]
    #[command(mut_arg("epsilon", |arg| arg.help("Turn on differential privacy, with this budget for all runs together")))]
    Serve(Box<ServeArgs>),
    /// List a fleet's model versions, with their validation metrics
    Models(ListArgs),
    /// List each client's last check-in, model version and credential expiry
    Clients(ListArgs),
    /// Return a fleet to an earlier model version
    Rollback(RollbackArgs),
    Invite(InviteArgs),
    Revoke(RevokeArgs),
}

#[derive(clap::Args)]
struct ServeArgs {
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    coordinator: CoordinatorArgs,
}

#[derive(clap::Args)]
struct CoordinatorArgs {
    #[command(flatten)]
    run: RunArgs,
    /// Start once this many clients have joined, and admit the rest later [default: --clients]
    #[arg(long, value_name = "N")]
    min_clients: Option<usize>,
    /// Where clients connect. Loopback admits this user's clients; any other address requires credentials
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50051", value_parser = parse_listen_address)]
    listen: SocketAddr,
    /// Serve a status page, its JSON, Prometheus metrics and health checks here
    #[arg(long, value_name = "ADDRESS", value_parser = parse_listen_address)]
    status_listen: Option<SocketAddr>,
    /// Require credentials on loopback too, such as behind a tunnel or for other local users
    #[arg(long)]
    tls: bool,
    /// Another name by which clients reach this machine, for its certificate
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    #[command(flatten)]
    authority: AuthorityArgs,
}

fn main() -> ExitCode {
    fed_model::claim_threads();
    let cli: Cli = match fed_cli::parse_arguments() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    cli.logs.init_logging();
    let result = match cli.command {
        Some(Command::Serve(args)) => serve_fleet(*args),
        Some(Command::Models(args)) => fed_cli::run_until_signal(args.print_models()),
        Some(Command::Clients(args)) => fed_cli::run_until_signal(args.print_clients()),
        Some(Command::Rollback(args)) => fed_cli::run_until_signal(args.roll_back()),
        Some(Command::Invite(args)) => args.run(),
        Some(Command::Revoke(args)) => args.run(),
        None => run_coordinator(cli.coordinator),
    };
    fed_cli::to_exit_status(result.map(|()| ExitCode::SUCCESS))
}

fn build_options(args: CoordinatorArgs) -> Result<(RunOptions, CoordinatorOptions)> {
    let run = args.run.into_options()?;
    let tls = if args.tls || !args.listen.ip().is_loopback() {
        Tls::Certified {
            authority: args.authority.open()?,
            hosts: args.host,
        }
    } else {
        ensure!(
            args.host.is_empty(),
            "--host has no effect on loopback without --tls. Run: {} --tls",
            format_current_command()
        );
        Tls::Loopback(LoopbackSecret::open(&fed_storage::get_data_directory()?)?)
    };
    let (mut options, _) = run.build_coordinator_options(tls)?;
    options.min_available_clients = args.min_clients.unwrap_or(options.min_available_clients);
    options.suggests_min_clients = true;
    (options.listen_address, options.status_address) = (args.listen, args.status_listen);
    Ok((run, options))
}

fn serve_fleet(args: ServeArgs) -> Result<()> {
    // Each run allocates on other threads, whose arenas would all keep their peak size.
    fed_model::limit_malloc_arenas();
    let (run, options) = build_options(args.coordinator)?;
    let (config, tls) = (run.config.clone(), options.tls.clone());
    let options = FleetOptions::new(args.fleet, run, options)?;
    fed_cli::run_until_stopped(async {
        let coordinator = FleetCoordinator::open(options).await?;
        log_join_instructions(
            &config,
            &tls,
            coordinator.get_address()?,
            coordinator.get_output_directory(),
        )?;
        coordinator.serve_until_error().await
    })
}

fn run_coordinator(args: CoordinatorArgs) -> Result<()> {
    let (run, options) = build_options(args)?;
    let tls = options.tls.clone();
    let mut directory = None;
    let metrics = fed_cli::run_until_signal(async {
        let coordinator = Coordinator::open(options).await?;
        directory = Some(coordinator.get_output_directory().to_owned());
        if !coordinator.is_finished() {
            log_join_instructions(
                &run.config,
                &tls,
                coordinator.get_address()?,
                coordinator.get_output_directory(),
            )?;
        }
        let observer: Observer = Box::new(|milestone, _, metrics| {
            if let (Milestone::RoundEnd, Some(round)) = (milestone, metrics.rounds.last()) {
                fed_cli::print_result(round);
            }
            Ok(())
        });
        coordinator.run_to_completion(Some(observer)).await
    });
    let metrics = metrics.map_err(|error| add_resume_command(error, directory.as_deref()))?;
    metrics.print_summary(&directory.unwrap_or_default())
}

fn log_join_instructions(
    config: &RunConfig,
    tls: &Tls,
    address: SocketAddr,
    output_directory: &Path,
) -> Result<()> {
    tracing::info!(
        event = "listening", %address,
        "listening on {address}, with results in {}",
        escape_controls(output_directory.display())
    );
    let mut flags = match tls {
        Tls::Certified { .. } => "--credentials FILE".into(),
        Tls::Loopback(_) => quote_flag("--server", format!("http://{address}")),
    };
    let risks = Risk::find_in_config(config);
    if !risks.is_empty() {
        flags += &format!(" --allow {}", Risk::format_list(&risks));
    }
    tracing::info!("clients join with: fed-client --data SHARD {flags}");
    if let Tls::Certified { authority, hosts } = tls {
        let port = address.port();
        let url = match hosts.first() {
            Some(host) if host.contains(':') => format!("https://[{host}]:{port}"),
            Some(host) => format!("https://{host}:{port}"),
            None if address.ip().is_unspecified() => format!("https://{}:{port}", get_host_name()),
            None => format!("https://{address}"),
        };
        tracing::info!(
            "to make their credentials: fed-server invite --count {} --server {} {}",
            config.federation.clients,
            quote_word(url),
            quote_flag("--authority", authority.get_directory())
        );
    }
    Ok(())
}
