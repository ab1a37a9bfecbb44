//! Continuous authentication of a key event stream.

mod cusum;
mod evidence;
mod monitor;
mod slowdown;
mod trusted_typing;
mod window;

pub use cusum::State;
pub use monitor::snapshot::{RecentTyping, WatchSnapshot};
pub use monitor::{Decision, Watch};
