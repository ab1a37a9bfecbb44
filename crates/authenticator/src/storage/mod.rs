//! Profile files.

mod file;
mod format;
mod lock;
