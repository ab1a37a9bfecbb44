//! Linux: logind, polkit, the Secret Service, notifications, and the capture service.

mod broker;
mod broker_protocol;
mod capture;
mod indicator_display;
mod keyring;
mod logind;
mod polkit;
mod process;

pub use broker::run_broker;
pub use broker_protocol::{request_keyboard_access, revoke_keyboard_access};
pub use capture::{open_capture, watch_session};
pub use indicator_display::IndicatorDisplay;
pub use keyring::{delete_secret, load_or_create_secret};
pub use logind::enforce_lock;
pub use polkit::{authenticate_user, start_password_prompt};
pub use process::{
    create_idle_command, discard_terminal_input, is_on_mains_power, notify_service_manager,
    protect_process, release_memory,
};
