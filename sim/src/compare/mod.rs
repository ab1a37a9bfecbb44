//! `fed-sim compare`: a table and a page of finished runs, from their `metrics.json` alone.

mod command;
mod comparison;
mod interval;
mod page;
mod record;

pub use command::{Args, run};
pub use comparison::Comparison;
