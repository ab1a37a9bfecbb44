//! Keys, and conversions from characters, names and numeric code sets.

mod code_set;
mod layout;
mod names;
mod scripts;
mod virtual_key;

pub use code_set::KeyCodeSet;
pub use layout::{KeyBasis, KeyConvention, LayoutConverter};
pub use names::get_only_character;
pub use virtual_key::Key;
