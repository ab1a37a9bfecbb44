//! What the commands do with hostile names, and with paths that are not what they should be.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use super::commands::{create_home, run_client};
use super::*;

#[test]
fn a_file_that_is_not_a_profile_is_never_overwritten() {
    let home = create_home();
    fs::write(home.path().join("notes.json"), r#"{"version": 1}"#).unwrap();
    for name in ["1/0.csv", "notes.json"] {
        let original = fs::read(home.path().join(name)).unwrap();
        for flag in ["", " --replace", " --add --force"] {
            let (status, _, stderr) =
                run_client(&home, &format!("enroll --data 1 --profile {name}{flag}"));
            assert!(status == 2 && stderr.contains("not a profile"), "{stderr}");
            assert_eq!(fs::read(home.path().join(name)).unwrap(), original);
        }
    }
}

#[test]
fn a_truncated_profile_can_be_replaced() {
    let home = create_home();
    assert_eq!(run_client(&home, "enroll --data 1 --profile ana.json").0, 0);
    let file = fs::File::options()
        .write(true)
        .open(home.path().join("ana.json"));
    file.unwrap().set_len(1000).unwrap();
    assert_eq!(run_client(&home, "verify --profile ana.json 1-later").0, 2);
    assert_eq!(
        run_client(&home, "enroll --data 1 --profile ana.json --replace").0,
        0
    );
    assert_eq!(run_client(&home, "verify --profile ana.json 1-later").0, 0);
}

#[test]
fn concurrent_additions_through_a_symbolic_link_all_reach_its_target() {
    let home = create_home();
    let link = home.path().join("link.json");
    symlink("p/ana.json", &link).unwrap();
    assert_eq!(
        run_client(&home, "enroll --data 2 --profile link.json --replace").0,
        2
    );
    assert_eq!(
        run_client(&home, "enroll --data 2 --profile p/ana.json").0,
        0
    );
    assert_eq!(
        run_client(&home, "enroll --data 1 --profile link.json --replace").0,
        0
    );
    let children =
        [(12, "link.json"), (13, "p/ana.json"), (14, "link.json")].map(|(index, path)| {
            let arguments = format!("enroll --add --data 1-later/{index}.csv --profile {path}");
            create_command(&home, &arguments)
                .stdout(Stdio::null())
                .spawn()
                .unwrap()
        });
    assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 3]);
    assert!(link.is_symlink());
    let (_, lines, _) = run_client(&home, "verify --json --profile p/ana.json 1-later");
    let is_replay = |line: &&Value| line["reason"].to_string().contains("replay");
    assert_eq!(lines.iter().filter(is_replay).count(), 3);
}

#[test]
fn names_are_quoted_and_control_characters_are_escaped() {
    let home = create_home();
    let name = "$(x)\n\u{1b}[2J";
    let quoted = r"$(x)\012\033[2J";
    fs::rename(home.path().join("1-later"), home.path().join(name)).unwrap();
    let enroll = format!("enroll --data 1 --profile p/{name}.json");
    for arguments in [
        &enroll,
        &enroll,
        &format!("verify --profile p/{name}.json {name}"),
        &format!("identify --profiles p {name}"),
        &format!("identify --profiles {name} 1"),
        &format!("watch --profile {name}.json"),
    ] {
        let output = create_command(&home, arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let has_raw_name = text.contains('\u{1b}') || text.contains("$(x)\n");
        assert!(text.contains(quoted) && !has_raw_name, "{text:?}");
    }
    let (_, lines, _) = run_client(&home, &format!("identify --json --profiles p {name}"));
    assert_eq!(lines[0]["user"], name);
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_write_to_standard_output_is_status_2() {
    let home = create_home();
    let input = home.path().join("events.jsonl");
    fs::write(&input, r#"{"type": "reset"}"#).unwrap();
    for arguments in [
        "enroll --data 1 --profile p/ana.json",
        "verify --profile p/ana.json 1-later",
        "identify --profiles p 1-later",
        "watch --profile p/ana.json",
        "demo",
    ] {
        let mut command = create_command(&home, arguments);
        command.stdin(fs::File::open(&input).unwrap());
        command.stdout(fs::File::create("/dev/full").unwrap());
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && stderr.contains("standard output"),
            "{stderr}"
        );
    }
}
