//! The command line of `fed-sim`.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{
    access, bench, calibrate, compare, eval, inspect, pretrain, reproduce, run, split, sweep, train,
};

/// Shards, simulated federations and experiments on keystroke data
#[derive(Parser)]
#[command(name = "fed-sim", version, after_help = "Example:\n  fed-sim run")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    device: fed_cli::DeviceArgs,
    #[command(flatten)]
    logs: fed_cli::LogArgs,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Sweep(sweep::Args),
    Compare(compare::Args),
    Inspect(inspect::Args),
    Split(split::Args),
    Train(train::Args),
    Pretrain(pretrain::Args),
    Calibrate(calibrate::Args),
    Eval(eval::Args),
    Reproduce(reproduce::Args),
    Access(access::Args),
    Bench(bench::Args),
}

/// Runs the command that the process arguments name.
pub fn run_program() -> ExitCode {
    fed_model::claim_threads();
    let cli: Cli = match fed_cli::parse_arguments() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    cli.logs.init_logging();
    fed_cli::to_exit_status(run_command(cli).map(|()| ExitCode::SUCCESS))
}

fn run_command(cli: Cli) -> anyhow::Result<()> {
    cli.device.select_device()?;
    match cli.command {
        Command::Run(args) => run::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Split(args) => split::run(args),
        Command::Train(args) => train::run(args),
        Command::Pretrain(args) => pretrain::run(args),
        Command::Calibrate(args) => calibrate::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Reproduce(args) => reproduce::run(args),
        Command::Access(args) => access::run_access(args),
        Command::Bench(args) => bench::run(args),
    }
}
