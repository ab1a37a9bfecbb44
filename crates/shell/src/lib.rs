//! Escaping for terminals and quoting for shells. Imports no other crate.

mod command;
mod escape;

pub use command::{
    format_command_with, format_command_with_path, format_current_command, quote_flag, quote_path,
    quote_word,
};
pub use escape::{escape_controls, escape_message};
