//! One recording, and ways to put it in files.

use std::path::Path;

use fed_datasets::{Error, LoadedDataset, ReadOptions};
use fed_keystrokes::{Corpus, Key, Millis, Press, Sample};
use tempfile::TempDir;

/// What is typed, with each key's code, W3C code and .NET name.
const KEYS: [(char, u8, &str, &str); 12] = [
    ('t', 84, "KeyT", "T"),
    ('h', 72, "KeyH", "H"),
    ('e', 69, "KeyE", "E"),
    (' ', 32, "Space", "Space"),
    ('l', 76, "KeyL", "L"),
    ('l', 76, "KeyL", "L"),
    ('\u{8}', 8, "Backspace", "Back"),
    ('8', 56, "Digit8", "D8"),
    (',', 188, "Comma", "Oemcomma"),
    ('"', 222, "Quote", "Oem7"),
    ('.', 190, "Period", "OemPeriod"),
    ('\n', 13, "Enter", "Return"),
];

#[derive(Clone, Copy)]
pub struct Stroke {
    pub character: char,
    pub code: u8,
    pub w3c: &'static str,
    pub dotnet: &'static str,
    pub down: u64,
    pub up: u64,
}

/// Typing with overlaps, a doubled letter, and a pause every 50 keys.
pub fn generate_strokes(count: usize) -> Vec<Stroke> {
    let mut down = 500;
    let stroke = |n: usize| {
        let (character, code, w3c, dotnet) = KEYS[n % KEYS.len()];
        down += match n {
            _ if n % 50 == 49 => 2345,
            _ if character == 'h' => 45,
            _ => 140 + (n as u64 * 37) % 90,
        };
        let up = down + 60 + (n as u64 * 13) % 70;
        Stroke {
            character,
            code,
            w3c,
            dotnet,
            down,
            up,
        }
    };
    (0..count).map(stroke).collect()
}

/// Each stroke's two events in order of time, with whether it is the `down`.
pub fn list_events(strokes: &[Stroke]) -> Vec<(u64, bool, Stroke)> {
    let both = strokes
        .iter()
        .flat_map(|&s| [(s.down, true, s), (s.up, false, s)]);
    let mut events: Vec<_> = both.collect();
    events.sort_by_key(|event| event.0);
    events
}

pub fn to_presses(strokes: &[Stroke]) -> Vec<Press> {
    let press = |(n, stroke): (usize, &Stroke)| Press {
        key: Key(stroke.code),
        hold: Millis::new((stroke.up - stroke.down) as f64),
        flight: n
            .checked_sub(1)
            .and_then(|n| Millis::new((stroke.down - strokes[n].down) as f64)),
    };
    strokes.iter().enumerate().map(press).collect()
}

pub fn format_table<T>(
    header: &str,
    rows: impl IntoIterator<Item = T>,
    row: impl FnMut(T) -> String,
) -> String {
    let header = (!header.is_empty()).then(|| header.to_owned());
    let lines = header.into_iter().chain(rows.into_iter().map(row));
    lines.map(|line| line + "\n").collect()
}

pub fn format_press_log(count: usize) -> String {
    format_table("key,down,up", generate_strokes(count), |s| {
        format!("{},{},{}", s.w3c, s.down, s.up)
    })
}

pub fn format_lsia(count: usize) -> String {
    let presses = to_presses(&generate_strokes(count));
    fed_datasets::format_lsia_csv(&Sample { presses })
}

pub fn create_directory<N: AsRef<Path>, B: AsRef<[u8]>>(files: &[(N, B)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    directory
}

/// Options from flags, as a user would give them.
pub fn parse_flags(flags: &str) -> ReadOptions {
    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        args: fed_cli::ReadArgs,
    }
    let words = ["test"].into_iter().chain(flags.split_whitespace());
    <Command as clap::Parser>::parse_from(words)
        .args
        .to_options()
}

pub fn read_named_file(
    name: &str,
    bytes: impl AsRef<[u8]>,
    flag_text: &str,
) -> Result<LoadedDataset, Error> {
    fed_datasets::read_corpus(
        &create_directory(&[(name, bytes)]).path().join(name),
        &parse_flags(flag_text),
    )
}

pub fn read_text(bytes: impl AsRef<[u8]>, flag_text: &str) -> Result<LoadedDataset, Error> {
    read_named_file("log.txt", bytes, flag_text)
}

pub fn collect_presses(dataset: &LoadedDataset) -> Vec<Press> {
    let samples = dataset.corpus.iter_samples();
    samples.flat_map(|sample| sample.presses.clone()).collect()
}

/// Each user's name and the lengths of their samples, as `ann:5,7 bo:9`.
pub fn summarize_corpus(corpus: &Corpus) -> String {
    let users = corpus.users.iter().map(|user| {
        let lengths: Vec<_> = user
            .samples
            .iter()
            .map(|s| s.presses.len().to_string())
            .collect();
        format!("{}:{}", user.name, lengths.join(","))
    });
    users.collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, expected_text: &str) {
    let Err(error) = result else {
        panic!("was read, instead of saying {expected_text:?}");
    };
    let message = format!("{error} {:?}", std::error::Error::source(&error));
    assert!(message.contains(expected_text), "{message}");
}
