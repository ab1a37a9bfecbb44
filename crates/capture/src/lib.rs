//! Key events from the operating system, and the indicators that show their capture. Imports only
//! `fed-keystrokes`. Every source names keys by their physical position.
//!
//! This crate applies no policy: consent, visibility and the session's state are the caller's.

#[cfg(target_os = "linux")]
mod event_devices;
mod source;
#[cfg(windows)]
pub mod windows;
#[cfg(target_os = "linux")]
pub mod x11;

#[cfg(target_os = "linux")]
pub use event_devices::EvdevSource;
pub use source::{CaptureEvent, CaptureSource};
