//! The authentication subcommands. None of them needs a coordinator.

mod demo;
mod enroll;
mod identify;
mod lines;
mod models;
mod output;
mod samples;
mod templates;
mod verify;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

pub use enroll::read_user_samples;
pub use lines::{LineCounter, decode_line, spawn_line_reader};
pub use models::{check_model_flag, open_model_store};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(alias = "enrol")]
    Enroll(enroll::Args),
    Verify(verify::Args),
    Identify(identify::Args),
    Watch(watch::Args),
    Demo(demo::Args),
    Serve(fed_client::service::ServeArgs),
}

impl Command {
    pub fn run_subcommand(self) -> Result<ExitCode> {
        let to_success = |()| ExitCode::SUCCESS;
        match self {
            Command::Enroll(args) => enroll::run_enroll(args).map(to_success),
            Command::Verify(args) => verify::run_verify(args),
            Command::Identify(args) => identify::run_identify(args),
            Command::Watch(args) => watch::run_watch(args).map(to_success),
            Command::Demo(args) => demo::run_demo(args).map(to_success),
            Command::Serve(args) => args.run_service().map(to_success),
        }
    }
}
