//! Replay detection: exact, with jitter, or at another speed.

mod detector;
mod exact;
mod fixed_text;
mod log;
mod sketch;

pub(crate) use detector::ReplayDetector;
pub(crate) use exact::ReplayHashes;
pub(crate) use fixed_text::is_phrase_replay;
pub use log::ReplayLog;
pub(crate) use sketch::Sketches;
