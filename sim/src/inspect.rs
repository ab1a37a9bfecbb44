//! `fed-sim inspect`: what a corpus or a log holds, and what was skipped.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;

use fed_datasets::LoadedDataset;
use fed_keystrokes::{KeyBasis, Millis, estimate_clock_resolution_ms};
use serde::Serialize;

use crate::data::read_with_progress;

/// The lower bounds of the histogram bins.
const BINS_MS: [u16; 12] = [0, 25, 50, 75, 100, 125, 150, 200, 300, 500, 750, 1000];
const BAR_WIDTH: usize = 40;

/// Show the format, users, samples and timing of keystroke data, and what is skipped
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-sim inspect DATASET.zip")]
pub struct Args {
    /// A file, directory or archive. A flat directory is one user per file
    #[arg(value_name = "CORPUS|PATH")]
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reader: fed_cli::ReadArgs,
}

#[derive(Serialize)]
struct Summary {
    format: String,
    files: usize,
    inferred: Vec<String>,
    users: usize,
    samples: usize,
    keys: usize,
    unidentified_keys: usize,
    key_basis: Option<KeyBasis>,
    samples_per_user: CountRange,
    keys_per_sample: CountRange,
    median_hold_ms: Option<f64>,
    median_flight_ms: Option<f64>,
    /// The median over users, who may each have typed on another machine.
    clock_resolution_ms: Option<f64>,
    holds: Histogram,
    flights: Histogram,
    skipped: Vec<SkippedItems>,
}

#[derive(Serialize)]
struct CountRange {
    min: usize,
    median: usize,
    max: usize,
}

#[derive(Serialize)]
struct Histogram {
    from_ms: [u16; BINS_MS.len()],
    counts: [usize; BINS_MS.len()],
    unknown: usize,
}

#[derive(Serialize)]
struct SkippedItems {
    reason: &'static str,
    count: usize,
    examples: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let summary = Summary::new(read_with_progress(&args.path, &args.reader.to_options())?);
    let text = match args.json {
        true => serde_json::to_string(&summary)? + "\n",
        false => summary.to_string(),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

impl Summary {
    fn new(dataset: LoadedDataset) -> Summary {
        let corpus = &dataset.corpus;
        let presses = || corpus.iter_samples().flat_map(|sample| &sample.presses);
        let (holds, median_hold_ms) = Histogram::new(presses().map(|press| press.hold));
        let (flights, median_flight_ms) = Histogram::new(presses().map(|press| press.flight));
        let resolutions = corpus.users.iter().filter_map(|user| {
            estimate_clock_resolution_ms(user.samples.iter().flat_map(|sample| &sample.presses))
        });
        let mut resolutions: Vec<f64> = resolutions.collect();
        resolutions.sort_by(f64::total_cmp);
        let formats: Vec<_> = dataset
            .formats
            .keys()
            .map(|format| format.get_name())
            .collect();
        let skipped = dataset.diagnostics.by_reason.into_iter();
        let skipped = skipped.map(|(reason, items)| SkippedItems {
            reason: reason.get_description(items.count),
            count: items.count,
            examples: items.examples,
        });
        Summary {
            format: formats.join("; "),
            files: dataset.formats.values().sum(),
            inferred: dataset.diagnostics.inferred.into_iter().collect(),
            users: corpus.users.len(),
            samples: corpus.count_samples(),
            keys: corpus.count_keys(),
            unidentified_keys: presses().filter(|press| !press.key.is_identified()).count(),
            key_basis: dataset.key_basis,
            samples_per_user: CountRange::new(corpus.users.iter().map(|user| user.samples.len())),
            keys_per_sample: CountRange::new(
                corpus.iter_samples().map(|sample| sample.presses.len()),
            ),
            median_hold_ms,
            median_flight_ms,
            clock_resolution_ms: resolutions.get(resolutions.len() / 2).copied(),
            holds,
            flights,
            skipped: skipped.collect(),
        }
    }
}

impl CountRange {
    fn new(counts: impl Iterator<Item = usize>) -> CountRange {
        let mut counts: Vec<usize> = counts.collect();
        counts.sort_unstable();
        let get_count = |index: usize| counts.get(index).copied().unwrap_or(0);
        CountRange {
            min: get_count(0),
            median: get_count(counts.len() / 2),
            max: get_count(counts.len().saturating_sub(1)),
        }
    }
}

impl Histogram {
    /// Also returns the median of the known times.
    fn new(times: impl Iterator<Item = Option<Millis>>) -> (Histogram, Option<f64>) {
        let mut by_ms = vec![0; usize::from(Millis::MAX.get()) + 1];
        let mut unknown = 0;
        times.for_each(|time| match time {
            Some(time) => by_ms[usize::from(time.get())] += 1,
            None => unknown += 1,
        });
        let mut counts = [0; BINS_MS.len()];
        for (ms, count) in (0..).zip(&by_ms) {
            counts[BINS_MS.partition_point(|&from| from <= ms) - 1] += count;
        }
        let find_rank = |rank: usize| {
            let mut cumulative_count = 0;
            by_ms.iter().position(|count| {
                cumulative_count += count;
                cumulative_count > rank
            })
        };
        let known: usize = counts.iter().sum();
        let middle = find_rank(known.saturating_sub(1) / 2).zip(find_rank(known / 2));
        let histogram = Histogram {
            from_ms: BINS_MS,
            counts,
            unknown,
        };
        (histogram, middle.map(|(a, b)| (a + b) as f64 / 2.0))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ms = |time: Option<f64>| match time {
            Some(time) => format!("{} ms", (time * 10.0).round() / 10.0),
            None => "unknown".into(),
        };
        writeln!(formatter, "format    {}", self.format)?;
        if !self.inferred.is_empty() {
            writeln!(formatter, "read      {}", self.inferred.join(", "))?;
        }
        writeln!(formatter, "files     {}", self.files)?;
        writeln!(formatter, "users     {}", self.users)?;
        writeln!(
            formatter,
            "samples   {} (per user: {})",
            self.samples, self.samples_per_user
        )?;
        writeln!(
            formatter,
            "keys      {} (per sample: {})",
            self.keys, self.keys_per_sample
        )?;
        if self.unidentified_keys > 0 {
            writeln!(
                formatter,
                "          {} of them unidentified",
                self.unidentified_keys
            )?;
        }
        match self.key_basis {
            Some(KeyBasis::Position) => {
                writeln!(formatter, "          named by physical position")?
            }
            Some(KeyBasis::Character) => writeln!(formatter, "          named by character")?,
            None => {}
        }
        writeln!(formatter, "clock     {}", ms(self.clock_resolution_ms))?;
        write!(
            formatter,
            "\nhold, median {}\n{}",
            ms(self.median_hold_ms),
            self.holds
        )?;
        write!(
            formatter,
            "\nflight, median {}\n{}",
            ms(self.median_flight_ms),
            self.flights
        )?;
        writeln!(
            formatter,
            "\nskipped{}",
            if self.skipped.is_empty() {
                " nothing"
            } else {
                ""
            }
        )?;
        for SkippedItems {
            reason,
            count,
            examples,
        } in &self.skipped
        {
            writeln!(formatter, "  {count} {reason}")?;
            for example in examples {
                writeln!(formatter, "    {example}")?;
            }
            if (1..*count).contains(&examples.len()) {
                writeln!(formatter, "    and {} more", count - examples.len())?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for CountRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.min == self.max {
            true => write!(formatter, "{}", self.min),
            false => write!(
                formatter,
                "{} to {}, median {}",
                self.min, self.max, self.median
            ),
        }
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ends = BINS_MS[1..].iter().map(|next| next - 1);
        let bins = BINS_MS.iter().zip(ends.chain([Millis::MAX.get()]));
        let labels = bins.map(|(from, to)| format!("{from}-{to}"));
        let counts = || self.counts.into_iter().chain([self.unknown]);
        let (total, max_count) = (counts().sum::<usize>(), counts().max().unwrap_or(0));
        for (label, count) in labels.chain(["unknown".into()]).zip(counts()) {
            let percent = 100.0 * count as f64 / total.max(1) as f64;
            let bar = "#".repeat(count * BAR_WIDTH / max_count.max(1));
            writeln!(
                formatter,
                "{}",
                format!("  {label:>9} {percent:5.1}% {bar}").trim_end()
            )?;
        }
        Ok(())
    }
}
