//! TempCharBERT on candle: inputs, layers, model files and inference. Imports `fed-biometrics`,
//! `fed-config`, `fed-kernels`, `fed-keystrokes` and `fed-storage`. Training is in `fed-training`.
//!
//! [`Model`] is the entry point. A federation transfers one as a [`FrozenPart`] and a flat vector.

mod adaptation;
mod calibration;
mod comparison;
mod config;
mod device;
mod error;
mod evaluation;
mod frozen_part;
mod inference;
mod input;
mod model;
mod network;
mod noise;
mod output_cache;
mod pairwise;
mod scorer;
mod store;
#[cfg(test)]
mod tests;
mod timing;

pub use calibration::{CalibrationCorpus, ConditionErrors};
pub use comparison::{Comparison, ProbeFeatures, Reference};
pub use config::FORMAT_VERSION;
pub use device::{DeviceKind, get_device, is_on_gpu, select_device};
pub use error::{Error, Result};
pub use evaluation::{ModelOutputs, ScoreTables, evaluate_model, find_label_indices};
pub use fed_kernels::{claim_threads, enable_malloc_trimming, limit_malloc_arenas};
pub use frozen_part::FrozenPart;
pub use inference::{embed_segments, embed_windows};
pub use input::timing::compress_time;
pub use model::{Model, hash_tensor};
pub use network::{Init, Role, TensorSpec, TrainableSet};
pub use noise::{SecretKey, add_delta_noise};
pub use output_cache::OutputCache;
pub use scorer::Scorer;
pub use store::{TensorFile, serialize_tensors, write_test_backbone};
pub use timing::{TimingProbe, TimingReference};
