//! Aggregators, which reduce a round's sums to one update.

mod coordinate_clipping;
mod coordinates;
mod interface;
mod median;
mod multi_krum;
mod noisy_mean;
mod trimmed_mean;
mod weighted_mean;

pub use coordinate_clipping::CoordinateClipping;
pub use interface::{Aggregator, MIN_GROUP_COUNT, MIN_MASKED_GROUP_SIZE};
pub use median::Median;
pub use multi_krum::MultiKrum;
pub use noisy_mean::NoisyMean;
pub use trimmed_mean::TrimmedMean;
pub use weighted_mean::WeightedMean;
