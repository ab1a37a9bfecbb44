//! What the three programs share: flags, logs, progress, output, signals and exit statuses. Only they import it.

mod arguments;
mod config_args;
mod device_args;
mod logs;
mod output;
mod process;
mod progress;
mod read_args;

pub use arguments::{build_enum_parser, parse_arguments};
pub use config_args::ConfigArgs;
pub use device_args::DeviceArgs;
pub use logs::LogArgs;
pub use output::print_result;
pub use process::{
    raise_descriptor_limit, run_until_signal, run_until_stopped, to_exit_status, wait_for_signal,
};
pub use progress::Progress;
pub use read_args::ReadArgs;
