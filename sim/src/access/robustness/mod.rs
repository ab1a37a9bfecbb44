//! `--only robustness`: unusual and hostile input.

mod inputs;
mod scenarios;

pub(super) use scenarios::measure_robustness;
