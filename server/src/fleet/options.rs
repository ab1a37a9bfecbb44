//! The flags that `fed-server serve` adds to those of a run.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fed_database::DatabaseUrl;
use fed_shell::format_command_with;
use jiff::{Span, SpanRelativeTo};

use crate::keystroke::{KeystrokeServerApp, RunOptions};
use crate::options::CoordinatorOptions;

const DEFAULT_PLANNED_RUNS: u32 = 30;

#[derive(Clone, clap::Args)]
pub struct DatabaseArgs {
    /// The fleet's database: postgres://USER:PASSWORD@HOST/NAME, or a SQLite file [default: the one last used with --out, or DIR/fleet.sqlite]
    #[arg(
        long,
        value_name = "URL",
        env = "FED_DATABASE_URL",
        hide_env_values = true
    )]
    database: Option<String>,
}

impl DatabaseArgs {
    pub fn parse_url(&self) -> Result<Option<DatabaseUrl>> {
        Ok(self.database.as_deref().map(str::parse).transpose()?)
    }
}

#[derive(Clone, clap::Args)]
pub struct FleetArgs {
    /// The time from the start of one run to the next, such as 30m, 24h or 7d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    pub(super) interval: Duration,
    /// The time between a client's check-ins [default: 30s, rising to 10m for 100,000 clients]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) poll_interval: Option<Duration>,
    /// The number of runs that share the budget of --epsilon; no run follows them [default: 30]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    planned_runs: Option<u32>,
    #[command(flatten)]
    pub(super) database: DatabaseArgs,
}

fn parse_duration(text: &str) -> Result<Duration> {
    const RANGE: std::ops::RangeInclusive<Duration> =
        Duration::from_millis(10)..=Duration::from_hours(3650 * 24);
    let parse_span = || {
        let span: Span = text.parse().ok()?;
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Duration::try_from(duration).ok()
    };
    (parse_span().filter(|duration| RANGE.contains(duration))).ok_or_else(|| {
        anyhow!("expected a number with a unit, from 10ms to 3650d, such as 30s, 10m, 24h or 7d")
    })
}

pub struct FleetOptions {
    pub(super) args: FleetArgs,
    pub(super) run: RunOptions,
    /// What all runs share. Its application serves no run.
    pub(super) template: CoordinatorOptions,
}

impl FleetOptions {
    /// `template` must have been built from `run`.
    pub fn new(args: FleetArgs, run: RunOptions, template: CoordinatorOptions) -> Result<Self> {
        template.validate_values()?;
        ensure!(
            !template.settings.requires_labels,
            "a classifier has a fixed set of users, so it cannot serve a fleet; set training.objective \
             to \"likelihood\" or \"contrastive\""
        );
        ensure!(
            args.planned_runs.is_none() || template.settings.privacy.is_some(),
            "--planned-runs has no effect without differential privacy. Run: {}",
            format_command_with(&[("--epsilon", "E")])
        );
        Ok(Self {
            args,
            run,
            template,
        })
    }

    pub(super) fn get_output_directory(&self) -> Result<&Path> {
        self.run.output_directory.as_deref().with_context(|| {
            let command = format_command_with(&[("--out", "DIR")]);
            format!("a fleet needs a directory for its state. Run: {command}")
        })
    }

    pub(super) fn get_planned_runs(&self) -> u32 {
        self.args.planned_runs.unwrap_or(DEFAULT_PLANNED_RUNS)
    }

    /// The options of run `number`, which counts from 1, and the application in them.
    pub(super) fn build_run_options(
        &self,
        number: i64,
        directory: &Path,
    ) -> Result<(CoordinatorOptions, Arc<KeystrokeServerApp>)> {
        let run = RunOptions {
            // With one seed, a run whose model was rejected would repeat for ever.
            seed: self.run.seed.wrapping_add(number as u64 - 1),
            initial_model: None,
            output_directory: Some(directory.into()),
            ..self.run.clone()
        };
        let (mut options, app) = run.build_coordinator_options(self.template.tls.clone())?;
        options.min_available_clients = self.template.min_available_clients;
        Ok((options, app))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_a_valid_range() {
        for (text, seconds) in [
            ("24h", 86_400.0),
            ("1d 30m", 88_200.0),
            ("1.5s", 1.5),
            ("250ms", 0.25),
        ] {
            assert_eq!(parse_duration(text).unwrap().as_secs_f64(), seconds);
        }
        for text in ["", "24", "0s", "-1h", "1 month", "9999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
