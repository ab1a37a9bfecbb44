//! The run config: the model, local training and the federation. The files in `configs/` are built
//! in as presets. From the workspace it imports only `fed-storage`.

mod defaults;
mod error;
mod federation;
mod overrides;
mod preset;
mod run_config;
mod simulation;
mod table;
mod training;

pub use defaults::{Defaults, is_same_config};
pub use error::Error;
pub use federation::{
    AggregatorName, FederationSection, OptimizerName, Partition, PrivacySection, TimeoutsSection,
};
pub use overrides::Override;
pub use preset::{ConfigSource, Preset};
pub use run_config::RunConfig;
pub use simulation::{Attack, SimulationSection};
pub use training::{
    CentralSection, FrozenLayers, KeyEncoder, ModelSection, Objective, Timing, TrainingSection,
};
