//! The access subcommands as a user runs them, on synthetic users with the pretrained model.

mod adaptation;
#[cfg(target_os = "linux")]
mod agent;
#[cfg(unix)]
mod browser;
mod commands;
mod demo;
#[cfg(unix)]
mod files;
mod layouts;
mod service;
mod streams;

use std::process::Command;

use fed_keystrokes::{Corpus, Sample, Synthetic};
use serde_json::{Value, json};
use tempfile::TempDir;

fn generate_corpus() -> Corpus {
    let corpus = Synthetic {
        users: 3,
        samples_per_user: 15..=15,
        ..Synthetic::default()
    };
    corpus.generate()
}

/// `fed-client`, with `home` as its working and its data directory.
fn create_command(home: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fed-client"));
    command.args(arguments.split(' ')).current_dir(home);
    command.env("XDG_DATA_HOME", home.path().join("share"));
    command
}

/// The events of typing `samples`, in order of time.
fn create_events(samples: &[Sample], mut time_ms: f64) -> Vec<Value> {
    let mut events = Vec::new();
    for press in samples.iter().flat_map(|sample| &sample.presses) {
        time_ms += press.flight.map_or(2000.0, |ms| ms.get().into());
        let up = press.hold.map(|ms| ("up", time_ms + f64::from(ms.get())));
        for (kind, time) in std::iter::once(("down", time_ms)).chain(up) {
            events.push(json!({"type": kind, "code": press.key.0, "time": time}));
        }
    }
    events.sort_by(|a, b| get_event_time(a).total_cmp(&get_event_time(b)));
    events
}

fn get_event_time(event: &Value) -> f64 {
    event["time"].as_f64().unwrap()
}
