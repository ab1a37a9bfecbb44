//! TempCharBERT: a struct per block, named as in CharBERT's checkpoints.

mod bert;
mod encoder;
pub mod loader;
mod rich;
mod spec;
mod tempchar;
mod tempcharbert;
mod temporal;
pub mod timing_head;

pub use bert::TOKEN_EMBEDDINGS;
pub use spec::{Init, Role, TensorSpec, TrainableSet};
pub use tempchar::KEY_EMBEDDINGS;
pub use tempcharbert::{Network, list_tensor_specs};
