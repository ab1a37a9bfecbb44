//! The X server that `DISPLAY` names.

mod banner;
mod raw_keys;

pub use banner::Banner;
pub use raw_keys::X11Source;
