use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fed_cli::print_result;
use fed_storage::{AtomicWriter, create_run_directory};

use super::comparison::Comparison;
use super::page::render_page;
use crate::run::parse_fraction;

/// Compare finished runs: a table with confidence intervals, and a page of plots
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-sim compare optimizers --target 0.5 --latex")]
pub struct Args {
    /// Output directories of runs or sweeps. Runs that differ only in their seed make one row
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// Also report the rounds that it takes to reach this accuracy, a fraction
    #[arg(long, value_name = "ACCURACY", value_parser = parse_fraction)]
    target: Option<f64>,
    /// Where comparison.html goes [default: a new directory under runs/; no page with --json, --csv or --latex]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print a JSON array
    #[arg(long, group = "table_format")]
    json: bool,
    /// Print CSV
    #[arg(long, group = "table_format")]
    csv: bool,
    /// Print a LaTeX tabular
    #[arg(long, group = "table_format")]
    latex: bool,
}

pub fn run(args: Args) -> Result<()> {
    let comparison = Comparison::read_directories(&args.directories, args.target)?;
    let table = comparison.to_table();
    let text = match args {
        Args { json: true, .. } => comparison.to_json().to_string(),
        Args { csv: true, .. } => table.to_csv(),
        Args { latex: true, .. } => table.to_latex(),
        _ => table.to_text(),
    };
    print_result(text.trim_end());
    match args.out {
        Some(output_directory) => write_page(&comparison, &output_directory),
        None if args.json || args.csv || args.latex => Ok(()),
        None => write_page(&comparison, &create_run_directory("compare")?),
    }
}

fn write_page(comparison: &Comparison, output_directory: &Path) -> Result<()> {
    let path = output_directory.join("comparison.html");
    std::fs::create_dir_all(output_directory)
        .and_then(|()| AtomicWriter::new().write(&path, render_page(comparison).as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;
    tracing::info!(event = "page_written", path = %path.display(), "the page with the plots is written");
    Ok(())
}
