//! What `fed-server` and `fed-client` must agree on about the keystroke application: how a run
//! config maps to federation settings, its privacy risks, and the layout of validation metrics.
//!
//! May import `fed-federation`, `fed-config` and `fed-model`. Only the programs import it.

mod algorithms;
mod histogram;
mod risk;
mod settings;

pub use algorithms::{
    build_aggregator, build_optimizer, build_resolved_config, check_aggregator, get_max_update,
};
pub use histogram::{ErrorRates, HistogramLayout};
pub use risk::Risk;
pub use settings::{build_app_config, build_run_context, build_settings, get_min_client_count};
