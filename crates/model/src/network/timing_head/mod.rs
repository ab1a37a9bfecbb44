//! The timing head: the distribution of each keystroke's hold and flight, given the text, the earlier
//! timing and a template of the user. Without a template it is the population's distribution.

mod layers;
mod slots;
mod targets;

pub use layers::{PAIR_SLOT_TABLE, Queries, RANK, TimingHead};
pub use slots::{SLOT_COUNT, assign_pair_slots, list_prior_counts};
