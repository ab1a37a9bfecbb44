//! Offline HTML reports, with their plots as SVG and their tables as CSV, text or LaTeX. All input text is
//! escaped. Imports no other crate of this workspace.

mod axis;
mod figure;
mod page;
mod run;
mod table;

pub use axis::{Axis, Scale};
pub use figure::{Figure, Panel, Series, Style};
pub use page::Page;
pub use run::{
    HoldoutRow, HoldoutSummary, METRIC_DEFINITIONS, RoundSummary, RunSummary, render_run_page,
};
pub use table::{Cell, NumberFormat, Table, escape_formula};
