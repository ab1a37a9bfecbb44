//! A subscriber is global to a process, so each test runs `emit_logs` in a child process.

use std::process::{Command, Stdio};
use std::time::Duration;

use clap::Parser;
use fed_cli::{LogArgs, Progress};
use serde_json::{Value, json};

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    logs: LogArgs,
}

#[test]
#[ignore = "the child process of the other tests"]
fn emit_logs() {
    if std::env::var_os("FED_LOG_FORMAT").is_none() {
        return;
    }
    Cli::parse_from(["child"]).logs.init_logging();
    let progress = Progress::start("outer").with_total(10);
    let _nested = Progress::start("nested");
    progress.increment_position();
    // The first progress event is due after 5 s, and the second after 15 s.
    std::thread::sleep(Duration::from_secs(10));
    tracing::warn!(event = "example", count = 2, "run: a command");
    tracing::warn!(count = 3, "two\nlines");
    panic!("example");
}

fn capture_stderr(format: &str) -> String {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["emit_logs", "--ignored", "--nocapture"])
        .env("FED_LOG_FORMAT", format)
        .env_remove("FED_LOG_LEVEL")
        .stdin(Stdio::null())
        .output();
    String::from_utf8(output.unwrap().stderr).unwrap()
}

#[test]
fn progress_and_a_panic_are_json_entries_and_nested_progress_is_silent() {
    let stderr = capture_stderr("json");
    let parse_entry = |line| serde_json::from_str::<Value>(line).expect(line);
    let entries: Vec<_> = stderr.lines().map(parse_entry).collect();
    let [progress, event, _, panic] = &entries[..] else {
        panic!("{stderr}");
    };
    let fields = ["task", "position", "total"].map(|name| &progress[name]);
    assert_eq!(json!(fields), json!(["outer", 1, 10]));
    assert_eq!(event["count"], 2);
    assert_eq!(panic["level"], "ERROR");
}

#[test]
fn text_omits_the_fields_of_a_named_event_and_indents_continuation_lines() {
    let stderr = capture_stderr("text");
    assert!(stderr.contains(" run: a command\n"), "{stderr}");
    assert!(stderr.contains(" two\n  lines count=3\n"), "{stderr}");
}
