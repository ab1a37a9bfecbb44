//! The keystroke application on the coordinator.

mod app;
mod args;
mod run_options;
mod statistics_outliers;
mod validation;

pub use app::KeystrokeServerApp;
pub use args::RunArgs;
pub use run_options::{RunOptions, SimulatedDataset, suggest_fraction};
