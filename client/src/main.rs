//! `fed-client`: joins a federation, and enrols and verifies users on the device.

mod access;
mod agent;
mod join;
mod shard_host;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use fed_cli::DeviceArgs;
use fed_cli::LogArgs;

/// Trains a model in a federation, while your keystrokes stay on this device
#[derive(Parser)]
#[command(
    name = "fed-client",
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true
)]
#[command(after_help = "Example:\n  fed-client --data work/shards/client-000")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    join: join::JoinArgs,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Access(access::Command),
    #[command(flatten)]
    Agent(agent::Command),
}

fn main() -> ExitCode {
    fed_model::claim_threads();
    fed_model::limit_malloc_arenas();
    let cli: Cli = match fed_cli::parse_arguments() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    cli.logs.init_logging();
    fed_cli::to_exit_status(run_command(cli))
}

fn run_command(cli: Cli) -> Result<ExitCode> {
    cli.device.select_device()?;
    match cli.command {
        Some(Command::Access(command)) => command.run_subcommand(),
        Some(Command::Agent(command)) => command.run_subcommand(),
        None => cli.join.join_federation().map(|()| ExitCode::SUCCESS),
    }
}
