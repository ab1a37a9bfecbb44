//! `fed-client agent`, `record` and `migrate`: continuous access control on a user's own device.
//!
//! `logic` decides, `runner` executes, and `platform` is what differs between operating systems.

mod command;
mod consent;
mod control;
mod control_commands;
mod federation;
mod indicator;
#[cfg(target_os = "linux")]
mod linux;
mod locker;
mod logic;
mod migrate;
#[cfg(not(target_os = "linux"))]
mod portable;
mod record;
mod runner;
mod source_kind;
mod sources;
mod store;
mod system_log;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

pub use command::Command;
