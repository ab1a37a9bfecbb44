//! End-to-end tests of the three programs, on loopback, with a tiny random backbone and synthetic
//! users. `cargo test` at the workspace's root builds the programs that these tests start.

#![cfg(unix)]

mod conditions;
mod credentials;
mod errors;
mod experiments;
mod faults;
mod federation;
mod fleet;
mod harness;
mod holdout;
mod logs;
mod loopback;
mod monitoring;
mod privacy;
mod publication;
mod released_formats;
mod reproduce;
mod resume;
mod schedules;
mod service;
mod stored_data;
mod suggested_commands;
mod uploads;
