//! The synthetic files in `tests/inputs`, which imitate what other recorders write.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fed_datasets::{Error, LoadedDataset, SkipReason};
use fed_keystrokes::{Key, Millis, Press};

use crate::fixtures::*;

const SCAN_CODE_COLUMNS: &str = "--column time=2 --column direction=4 --column key=3";

#[derive(Debug, PartialEq, serde::Deserialize)]
struct Summary {
    presses: usize,
    users: usize,
    median_hold_ms: Option<f64>,
    median_flight_ms: Option<f64>,
}

fn get_input_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/inputs")
        .join(name)
}

fn read_input(name: &str, options: &str) -> Result<LoadedDataset, Error> {
    fed_datasets::read_corpus(&get_input_path(name), &parse_flags(options))
}

fn summarize(dataset: &LoadedDataset) -> Summary {
    let presses = collect_presses(dataset);
    let compute_median = |get_time: fn(&Press) -> Option<Millis>| {
        let mut times: Vec<_> = presses
            .iter()
            .filter_map(get_time)
            .map(Millis::get)
            .collect();
        times.sort_unstable();
        let lower = times[times.len().checked_sub(1)? / 2];
        Some(f64::from(lower + times[times.len() / 2]) / 2.0)
    };
    Summary {
        presses: presses.len(),
        users: dataset.corpus.users.len(),
        median_hold_ms: compute_median(|press| press.hold),
        median_flight_ms: compute_median(|press| press.flight),
    }
}

#[test]
fn each_large_input_gives_its_expected_summary() {
    let expected = std::fs::read(get_input_path("expected.json")).unwrap();
    let expected: BTreeMap<String, Summary> = serde_json::from_slice(&expected).unwrap();
    assert_eq!(expected.len(), 14);
    for (name, summary) in expected {
        let options = match name.as_str() {
            "scan-codes.csv" => format!("{SCAN_CODE_COLUMNS} --key-codes scan"),
            _ => String::new(),
        };
        let dataset = read_input(&name, &options).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(summarize(&dataset), summary, "{name}");
        assert!(
            collect_presses(&dataset)
                .iter()
                .all(|press| press.key.is_identified()),
            "{name}"
        );
        assert_eq!(
            dataset.diagnostics.get_count(SkipReason::MalformedRow),
            0,
            "{name}"
        );
    }
}

#[test]
fn one_recording_gives_the_same_presses_in_four_formats() {
    let expected = collect_presses(&read_input("evtest.txt", "").unwrap());
    assert_eq!(
        expected[..3]
            .iter()
            .filter_map(|p| p.key.to_character())
            .collect::<String>(),
        "the"
    );
    let scan_codes = read_input(
        "scan-codes.csv",
        &format!("{SCAN_CODE_COLUMNS} --key-codes scan"),
    );
    assert_eq!(collect_presses(&scan_codes.unwrap()), expected);
    assert_eq!(
        collect_presses(&read_input("four-columns-no-header.csv", "").unwrap()),
        expected
    );
    assert_eq!(
        collect_presses(&read_input("inputlog.idfx", "").unwrap()),
        expected[..120]
    );
}

#[test]
fn emosurv_characters_are_key_codes() {
    let presses = collect_presses(&read_input("emosurv-key-codes.csv", "").unwrap());
    for code in [37, 38, 39, 40, 188, 190] {
        assert_eq!(
            presses
                .iter()
                .filter(|press| press.key == Key(code))
                .count(),
            4,
            "{code}"
        );
    }
}

#[test]
fn each_refusal_names_its_remedy() {
    for (name, options, expected) in [
        ("employee-column.csv", "", "--column user=employee_id"),
        ("excel-scientific.csv", "", "a spreadsheet has rounded"),
        ("utf16-no-bom.csv", "", "save it as UTF-8"),
        ("scan-codes.csv", "", SCAN_CODE_COLUMNS),
        ("scan-codes.csv", "", "--key-codes"),
        ("scan-codes.csv", SCAN_CODE_COLUMNS, "--key-codes scan"),
        (
            "evtest.txt",
            "--format aalto",
            "signature of --format aalto",
        ),
    ] {
        assert_refused(read_input(name, options), expected);
    }
    let shell_user =
        fed_datasets::read_one_user(&get_input_path("shell-user.csv"), &parse_flags(""));
    assert_refused(shell_user, "--user '$(echo x)'");
}

#[test]
fn no_user_is_invented() {
    let employees = read_input("employee-column.csv", "--column user=employee_id");
    assert_eq!(summarize_corpus(&employees.unwrap().corpus), "ana:2 bob:2");

    let two_cases = read_input("user-case.csv", "").unwrap();
    assert_eq!(summarize_corpus(&two_cases.corpus), "Ana:2");
    assert!(
        two_cases
            .diagnostics
            .inferred
            .contains("Ana and ana as one user")
    );

    let with_total = read_input("total-row.csv", "").unwrap();
    assert_eq!(summarize_corpus(&with_total.corpus), "ana:2");
    assert!(
        with_total
            .diagnostics
            .format_summary()
            .unwrap()
            .contains("total-row.csv:4: it is a summary row")
    );
}

#[test]
fn each_column_has_its_own_unit() {
    for name in ["mixed-units.csv", "lsia-microseconds.csv"] {
        let dataset = read_input(name, "").unwrap();
        let expected = "VK,HT,FT\r\n65,90,150\r\n66,85,210\r\n67,101,180\r\n";
        assert_eq!(
            fed_datasets::format_lsia_csv(&dataset.corpus.users[0].samples[0]),
            expected,
            "{name}"
        );
    }
}
