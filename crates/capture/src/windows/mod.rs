//! Bindings to Windows: Raw Input, the notification area, the session's state and the event log.
#![allow(unsafe_code)]

mod raw_input;
mod system;
mod tray_icon;
mod window;

pub use raw_input::RawInputSource;
pub use system::{
    SessionFlags, discard_console_input, is_on_mains_power, query_session, report_event,
};
pub use tray_icon::TrayIcon;
