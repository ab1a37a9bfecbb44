//! `fed-sim calibrate` and `--probes`, on synthetic users.

use std::path::Path;
use std::process::Command;

use fed_keystrokes::{Synthetic, User};
use serde_json::Value;

/// Writes `sample_range` of each user's samples as the corpus `name`.
fn write_corpus(
    directory: &Path,
    name: &str,
    users: &[User],
    sample_range: std::ops::Range<usize>,
) {
    for user in users {
        let user_directory = directory.join(name).join(&user.name);
        std::fs::create_dir_all(&user_directory).unwrap();
        for index in sample_range.clone() {
            let rows = user.samples[index]
                .presses
                .iter()
                .map(|press| press.to_row());
            let rows = String::from_iter(
                rows.map(|(key, hold, flight)| format!("{key},{hold},{flight}\n")),
            );
            std::fs::write(
                user_directory.join(format!("{index}.csv")),
                format!("VK,HT,FT\n{rows}"),
            )
            .unwrap();
        }
    }
}

fn generate_users(users: usize) -> Vec<User> {
    Synthetic {
        users,
        samples_per_user: 8..=8,
        ..Synthetic::default()
    }
    .generate()
    .users
}

/// Returns the JSON object of each output line, or the standard error of a failure.
fn run_program(directory: &Path, arguments: &str) -> Result<Vec<Value>, String> {
    let mut program = Command::new(env!("CARGO_BIN_EXE_fed-sim"));
    let output = program
        .current_dir(directory)
        .args(arguments.split(' '))
        .arg("--json")
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let text = String::from_utf8(output.stdout).unwrap();
    Ok(text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect())
}

#[test]
fn probes_match_users_by_name() {
    let (directory, users) = (tempfile::tempdir().unwrap(), generate_users(6));
    let directory = directory.path();
    write_corpus(directory, "first", &users[..4], 0..5);
    write_corpus(directory, "second", &users[1..], 5..7);
    write_corpus(directory, "third", &users[2..3], 7..8);
    write_corpus(directory, "others", &users[4..], 0..2);
    let report = &run_program(directory, "eval --data first --probes second third").unwrap()[0];
    assert_eq!(
        [
            &report["users"],
            &report["enrolment_samples"],
            &report["samples"]
        ],
        [4, 20, 7]
    );
    assert_eq!(report["accuracy"], 1.0);
    let error = run_program(directory, "eval --data first --probes second others").unwrap_err();
    assert!(
        error.contains("--probes others: none of its 2 users"),
        "{error}"
    );
    let error = run_program(directory, "calibrate --data first --out calibrated").unwrap_err();
    assert!(
        error.contains("at least 10 users") && !directory.join("calibrated").exists(),
        "{error}"
    );
}

#[test]
fn a_calibrated_model_stores_the_threshold_that_it_reports() {
    let (directory, users) = (tempfile::tempdir().unwrap(), generate_users(10));
    let directory = directory.path();
    write_corpus(directory, "first", &users, 0..5);
    write_corpus(directory, "second", &users, 5..8);
    let run_calibration = |flags| {
        run_program(
            directory,
            &format!("calibrate --data first --probes second {flags}"),
        )
    };
    let fitted = run_calibration("--out calibrated").unwrap();
    let later = Vec::from_iter(
        fitted
            .iter()
            .filter(|errors| errors["population"] == "first, later typing"),
    );
    assert_eq!(later.len(), 12);
    for errors in later {
        let get_count = |name: &str| errors[name].as_u64().unwrap();
        assert!(
            100 * get_count("false_accepts") <= get_count("impostor_trials"),
            "{errors}"
        );
        assert!(
            get_count("probe_keys") < 100
                || 2 * get_count("false_rejects") < get_count("genuine_trials"),
            "{errors}"
        );
    }
    assert_eq!(
        run_calibration("--check --model calibrated").unwrap(),
        fitted
    );
    assert_ne!(run_calibration("--check").unwrap(), fitted);
    assert!(
        run_calibration("--out calibrated")
            .unwrap_err()
            .contains("already contains")
    );
}
