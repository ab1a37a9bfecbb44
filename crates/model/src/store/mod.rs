//! Reads and writes models: model directories, backbones, the hub and the built-in weights.

mod backbone;
mod directory;
mod files;
mod hub;
mod initial;
mod pretrained;
mod pruning;
pub mod tensor_file;
mod test_backbone;

pub use tensor_file::{TensorFile, serialize_tensors};
pub use test_backbone::write_test_backbone;
