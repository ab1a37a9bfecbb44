//! Standard error of the three programs.

use serde_json::Value;

use crate::harness::{Program, TestEnvironment, set_single_round};

/// Asserts that standard error has at least one line, and that each line is a JSON log entry.
#[track_caller]
fn assert_json_log(mut program: Program, expected_status: i32) {
    program.wait_for_exit(expected_status);
    let stderr = program.read_stderr();
    let parse_entry = |line| serde_json::from_str::<Value>(line).expect(line);
    let entries: Vec<_> = stderr.lines().map(parse_entry).collect();
    for entry in &entries {
        let has_fields = ["timestamp", "level", "message"].map(|key| entry[key].is_string());
        assert_eq!(has_fields, [true; 3], "{entry}");
    }
    assert!(!entries.is_empty());
    let has_error = entries.iter().any(|entry| entry["level"] == "ERROR");
    assert_eq!(has_error, expected_status == 2, "{stderr}");
}

fn start_with_json_flag(env: &TestEnvironment, command: &str) -> Program {
    env.start_in_shell(&format!("{command} --log-format json"))
}

#[test]
fn successful_commands_log_only_json() {
    let env = TestEnvironment::new(3, set_single_round);
    let address = format!("127.0.0.1:{}", env.port);
    let commands = [
        &format!("fed-server --config run.toml --listen {address} --out run"),
        &format!("fed-client --data shards --server {address}"),
        "fed-server invite --server https://localhost:1",
        "fed-sim run --data corpus --config run.toml --out simulated",
        "fed-sim split --data corpus --config run.toml --out split",
        "fed-sim train --data corpus --config run.toml --out trained",
        "fed-sim reproduce --data corpus --methods central/manhattan --out reproduced",
    ];
    for program in commands.map(|command| start_with_json_flag(&env, command)) {
        assert_json_log(program, 0);
    }
}

#[test]
fn runtime_errors_and_usage_errors_log_only_json() {
    let env = TestEnvironment::new(3, set_single_round);
    for command in [
        "fed-server --config missing.toml",
        "fed-server --rounds many",
        "fed-server revoke",
        "fed-client --data missing",
        "fed-client --unknown-flag",
        "fed-client verify --profile missing.json corpus/1",
        "fed-sim inspect missing",
        "fed-sim unknown-command",
    ] {
        assert_json_log(start_with_json_flag(&env, command), 2);
        // The same with FED_LOG_FORMAT.
        assert_json_log(env.start_program(command), 2);
    }
    assert_json_log(env.start_in_shell("fed-sim --log-format=json"), 2);
}

#[test]
fn sigterm_stops_the_coordinator_and_a_client_with_status_2_and_only_json() {
    let env = TestEnvironment::new(3, set_single_round);
    let server = env.start_server("");
    let client = env.start_client(0, "");
    client.wait_for_event("joined");
    for program in [client, server] {
        program.send_signal("TERM");
        assert_json_log(program, 2);
    }
}
