//! `fed-client agent`, `record` and `migrate`, as a user runs them.

mod desktop;
mod harness;
mod mock_services;
mod stdin;
mod x11;
