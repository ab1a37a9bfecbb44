//! One file per block, or per family of small ones.

mod attention;
mod chain;
mod dropout;
mod gelu;
mod gru;
mod indexing;
mod interaction;
mod likelihood;
mod linear;
mod loss;
mod lstm;
mod norm;
mod recurrent;
mod rows;
mod sparse;

pub use attention::Attention;
pub use chain::{ByRows, Chain, ConcatInput, Residual};
pub use dropout::Dropout;
pub use gelu::Gelu;
pub use gru::{BiGru, Gru};
pub use interaction::Interaction;
pub use likelihood::LogLikelihood;
pub use linear::Linear;
pub use loss::CrossEntropy;
pub use lstm::{BiLstm, Lstm};
pub use norm::{L2Normalize, LayerNorm};
#[cfg(feature = "cuda")]
pub(crate) use recurrent::Direction;
pub use recurrent::{Bidirectional, Unidirectional};
pub use rows::{AddEmbedding, GatherRows};
pub use sparse::CombineRows;
