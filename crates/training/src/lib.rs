//! The training loop and its objectives: local training on a client's shard, central training,
//! pretraining and validation. Imports `fed-model` and the crates that it imports.

mod augment;
mod checkpoint;
mod fit;
mod likelihood;
mod local;
mod objective;
mod pool;
mod pretrain;
mod rng;
#[cfg(test)]
mod tests;
mod validation;

pub use augment::simulate_session;
pub use fit::{Schedule, StepProgress, run_training_loop};
pub use likelihood::{Episode, compute_likelihood_loss};
pub use local::{LocalUpdate, check_shard, train_central, train_locally};
pub use pretrain::{Pretraining, PretrainingJob, Stage};
pub use validation::{Margins, ValidationSet};
