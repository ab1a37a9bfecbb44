//! Tests of the public API. All keystrokes here are synthetic.

mod ambiguity;
mod archives;
mod custom_reader;
mod dialects;
mod directories;
mod fixtures;
mod formats;
mod fuzz;
mod inputs;
mod plausibility;
mod published;
mod shards;
mod streaming;
mod users;
mod writing;
