//! The command line of the device's subcommands.

use std::process::ExitCode;

use anyhow::Result;

use super::logic::Request;
use super::runner::{AgentArgs, run_agent};
use super::{control_commands, migrate, record};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Learns how you type, and locks the screen when somebody else does
    #[command(args_conflicts_with_subcommands = true)]
    #[command(after_help = "Example:\n  fed-client agent --lock-command 'i3lock --nofork'")]
    Agent {
        #[command(subcommand)]
        command: Option<AgentCommand>,
        #[command(flatten)]
        args: AgentArgs,
    },
    Record(record::Args),
    Migrate(migrate::Args),
}

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Explains what the agent records, and asks for your consent without starting it
    Consent {
        /// Consent without the prompt
        #[arg(long)]
        accept_recording: bool,
    },
    /// Prints what the agent is doing
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Authenticates you, and enrols your next typing: at first, or on a new keyboard
    #[command(alias = "enrol")]
    Enroll,
    /// Authenticates you, and stops recording until `resume`
    Pause,
    /// Ends a pause
    Resume,
    /// Authenticates you, stops the agent, and deletes its profile, stored typing and your consent
    Erase,
    /// The system service that reads the keyboards
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Broker,
}

impl Command {
    pub fn run_subcommand(self) -> Result<ExitCode> {
        let result = match self {
            Self::Agent { command, args } => {
                command.map_or_else(|| run_agent(args), AgentCommand::run_subcommand)
            }
            Self::Record(args) => record::run_record(args),
            Self::Migrate(args) => return migrate::run_migrate(args),
        };
        result.map(|()| ExitCode::SUCCESS)
    }
}

impl AgentCommand {
    fn run_subcommand(self) -> Result<()> {
        use fed_cli::run_until_signal;
        match self {
            Self::Consent { accept_recording } => control_commands::give_consent(accept_recording),
            Self::Status { json } => run_until_signal(control_commands::print_status(json)),
            Self::Enroll => run_until_signal(control_commands::submit_request(Request::Enroll)),
            Self::Pause => run_until_signal(control_commands::submit_request(Request::Pause)),
            Self::Erase => run_until_signal(control_commands::submit_request(Request::Erase)),
            Self::Resume => run_until_signal(control_commands::resume_agent()),
            #[cfg(target_os = "linux")]
            Self::Broker => fed_cli::run_until_stopped(super::linux::run_broker()),
        }
    }
}
