//! `fed-sim`'s command line. End-to-end runs are tested in the `fed-tests` crate, for which this test
//! also makes `cargo test` build the program.

mod calibrate;

use std::process::Command;

fn get_help_text(command: &[&str]) -> String {
    let mut program = Command::new(env!("CARGO_BIN_EXE_fed-sim"));
    let output = program.args(command).arg("--help").output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_command_has_an_example_in_its_help() {
    let overview = get_help_text(&[]);
    let listed = overview.lines().skip_while(|line| *line != "Commands:");
    let names = listed
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").collect();
    assert!(names.contains(&"run"), "{overview}");
    for name in names {
        assert!(
            get_help_text(&[name]).contains(&format!("\n  fed-sim {name}")),
            "{name}"
        );
    }
}
