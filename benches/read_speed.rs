//! Read throughput of five log layouts, at KEY_COUNT keys and at ten times that.
//!
//! `cargo bench -p fed-benches --bench read_speed -- [KEY_COUNT]`

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use fed_datasets::ReadOptions;
use fed_keystrokes::{Corpus, Key, Millis};

/// Each log's name, header, and rows for a key with its down and up time.
type Log = (&'static str, &'static str, fn(Key, u64, u64) -> String);

const LOGS: [Log; 5] = [
    ("VK,HT,FT", "VK,HT,FT\n", |key, down, up| {
        format!("{},{},{}\n", key.0, up - down, 100 + down % 150)
    }),
    ("a row per press", "key,down,up\n", |key, down, up| {
        format!("{},{down},{up}\n", key.0)
    }),
    ("a row per event", "key,event,time\n", |key, down, up| {
        format!("{0},down,{down}\n{0},up,{up}\n", format_key(key))
    }),
    (
        "events with timestamps",
        "key,direction,time\n",
        |key, down, up| {
            format!(
                "{0},0,{1}\n{0},1,{2}\n",
                format_key(key),
                format_timestamp(down),
                format_timestamp(up)
            )
        },
    ),
    ("events as JSON Lines", "", |key, down, up| {
        let line = |kind, time| {
            format!(
                r#"{{"type":"{kind}","code":"{}","time":{time}}}"#,
                format_key(key)
            )
        };
        format!("{}\n{}\n", line("down", down), line("up", up))
    }),
];

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo bench` appends `--bench`.
    let argument = std::env::args().skip(1).find(|word| word != "--bench");
    let key_count = argument.map_or(Ok(500_000), |n| n.parse())?;
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("log.txt");
    println!("{} threads; best of three", rayon::current_num_threads());
    for log in LOGS {
        for key_count in [key_count, 10 * key_count] {
            write_log(&path, log, key_count)?;
            let mut seconds = f64::INFINITY;
            for _ in 0..3 {
                let start = Instant::now();
                let dataset = fed_datasets::read_corpus(&path, &ReadOptions::default())?;
                seconds = seconds.min(start.elapsed().as_secs_f64());
                assert_eq!(dataset.corpus.count_keys(), key_count);
            }
            let (name, megabytes) = (log.0, path.metadata()?.len() >> 20);
            let rate = key_count as f64 / seconds / 1e6;
            println!(
                "{name:24}{key_count:9} keys{megabytes:5} MB{seconds:7.3} s{rate:6.1} million keys/s"
            );
        }
    }
    Ok(())
}

fn write_log(path: &Path, (_, header, format_rows): Log, key_count: usize) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(header.as_bytes())?;
    let corpus = Corpus::generate_synthetic(10, 0);
    let presses: Vec<_> = corpus
        .iter_samples()
        .flat_map(|sample| &sample.presses)
        .collect();
    let mut down = 0;
    for press in presses.iter().cycle().take(key_count) {
        let ms = |time: Option<Millis>| time.map_or(100, |ms| u64::from(ms.get()).min(190));
        let up = down + ms(press.hold);
        file.write_all(format_rows(press.key, down, up).as_bytes())?;
        down = up + ms(press.flight) / 2 + 10;
    }
    file.flush()
}

fn format_key(key: Key) -> String {
    match key {
        Key::SPACE => "Space".into(),
        _ if key.is_letter() => format!("Key{}", char::from(key.0)),
        _ => key.0.to_string(),
    }
}

fn format_timestamp(ms: u64) -> String {
    let (days, seconds) = (ms / 86_400_000, ms / 1000);
    let date = format!("2024-{:02}-{:02}", 1 + days / 28, 1 + days % 28);
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{date} {hour:02}:{minute:02}:{second:02}.{:03}", ms % 1000)
}
