//! Suggested commands run as they are printed, and control characters are escaped.

use std::fs;

use fed_config::RunConfig;

use crate::harness::{Port, Program, TestEnvironment, set_single_round};

/// A path with a leading dash, shell syntax, a line feed and a terminal escape sequence.
const UNSAFE_PATH: &str = "-a b'$(touch injected)\n\x1b[2J";
const QUOTED_UNSAFE_PATH: &str = r"$'-a b\'$(touch injected)\n\e[2J'";
/// A coordinator suggests this command once it listens.
const JOIN_PREFIX: &str = "fed-client --data SHARD";

/// The last command in `output` that starts with `prefix`, up to the end of its line.
#[track_caller]
fn find_command<'a>(output: &'a str, prefix: &str) -> &'a str {
    let start = output.rfind(prefix);
    let start = start.unwrap_or_else(|| panic!("no {prefix:?} in:\n{output}"));
    output[start..].lines().next().unwrap()
}

/// Runs the command starting with `prefix` that a failed program suggests.
#[track_caller]
fn run_suggestion(env: &TestEnvironment, failed: Program, prefix: &str) -> Program {
    let output = failed.expect_status(2);
    assert_escaped(&output);
    env.start_in_shell(find_command(&output, prefix))
}

#[track_caller]
fn assert_escaped(output: &str) {
    // A log entry indents its continuation lines.
    assert!(
        !output.contains('\x1b') && !output.contains("\n\\u001b"),
        "{output:?}"
    );
}

#[test]
fn the_commands_that_split_suggests_complete_a_run() {
    let use_paper_method: fn(&mut RunConfig) = |config| {
        let paper = RunConfig::get_paper_preset();
        (config.training.objective, config.training.frozen) =
            (paper.training.objective, paper.training.frozen);
        (
            config.federation.partition,
            config.federation.secure_aggregation,
        ) = (paper.federation.partition, false);
    };
    for change in [|_: &mut RunConfig| {}, use_paper_method] {
        let env = TestEnvironment::new(4, |config| {
            set_single_round(config);
            config.federation.fraction = 0.1;
            change(config);
        });
        let output = env
            .start_in_shell(&format!(
                "fed-sim split --data corpus --config run.toml --out={QUOTED_UNSAFE_PATH}"
            ))
            .expect_success();
        assert_escaped(&output);
        let address = format!("127.0.0.1:{}", env.port);
        let server = env.start_in_shell(&format!(
            "{} --listen {address}",
            find_command(&output, "fed-server --")
        ));
        env.start_in_shell(&format!(
            "{} --server {address}",
            find_command(&output, "fed-client --")
        ))
        .expect_success();
        server.expect_success();
        assert!(env.get_path(UNSAFE_PATH).is_dir() && !env.get_path("injected").exists());
    }

    let env = TestEnvironment::new(2, set_single_round);
    let output = env
        .start_program("fed-sim split --data corpus --out split")
        .expect_success();
    assert!(
        output.contains("3 clients") && !output.contains("fed-server"),
        "{output}"
    );
}

#[test]
fn the_commands_that_a_rejected_run_suggests_succeed() {
    let env = TestEnvironment::new(4, set_single_round);
    let run = format!("fed-sim run --data corpus --config run.toml --out={QUOTED_UNSAFE_PATH}");
    let output = run_suggestion(
        &env,
        env.start_in_shell(&format!("{run} --fraction 0.1")),
        "fed-sim run --",
    )
    .expect_success();
    assert_escaped(&output);
    assert_eq!(env.read_client_counts(UNSAFE_PATH), [3]);
    // It now holds a run with another fraction, and each `NEW_DIR` is a placeholder for an unused name.
    for command in [
        run,
        format!("fed-sim train --data corpus --config run.toml --out={QUOTED_UNSAFE_PATH}"),
    ] {
        run_suggestion(&env, env.start_in_shell(&command), "fed-sim ").expect_success();
        fs::remove_dir_all(env.get_path("NEW_DIR")).unwrap();
    }
    run_suggestion(
        &env,
        env.start_in_shell("fed-sim run --data corpus --config run.toml --out few --clients 2"),
        "fed-sim run --",
    )
    .expect_success();
}

#[test]
fn the_commands_that_a_coordinator_suggests_succeed() {
    let env = TestEnvironment::new(3, set_single_round);
    let serve = "fed-server --config run.toml --listen 127.0.0.1:0";
    for flags in ["--min-clients 9", "--host localhost"] {
        run_suggestion(
            &env,
            env.start_in_shell(&format!("{serve} {flags}")),
            "fed-server --",
        )
        .wait_for_text(JOIN_PREFIX);
    }

    let stopped = env.start_in_shell(&format!(
        "{serve} --tls --authority=own\\ authority --out={QUOTED_UNSAFE_PATH}"
    ));
    stopped.wait_for_text("fed-server invite");
    stopped.send_signal("TERM");
    let server = run_suggestion(&env, stopped, "fed-server --");
    server.wait_for_text("own authority'\n");
    let output = server.read_output();
    env.start_in_shell(find_command(&output, "fed-server invite"))
        .expect_success();
    let join = find_command(&output, JOIN_PREFIX);
    env.start_in_shell(
        &join
            .replace("SHARD", "shards")
            .replace("FILE", "invitations"),
    )
    .expect_success();
    assert_escaped(&server.expect_success());
    assert_eq!(env.read_client_counts(UNSAFE_PATH), [3]);

    let occupied = Port::reserve();
    let _listener = std::net::TcpListener::bind(("127.0.0.1", occupied.number)).unwrap();
    let blocked = env.start_in_shell(&format!(
        "fed-server --config run.toml --listen 127.0.0.1:{}",
        occupied.number
    ));
    run_suggestion(&env, blocked, "fed-server --").wait_for_text(JOIN_PREFIX);
}

#[test]
fn the_commands_that_invite_and_a_client_suggest_succeed() {
    let env = TestEnvironment::new(3, |config| {
        set_single_round(config);
        config.federation.secure_aggregation = false;
    });
    let invite = format!(
        "fed-server invite --name ana --server https://localhost:1 --out={QUOTED_UNSAFE_PATH}"
    );
    assert_escaped(&env.start_in_shell(&invite).expect_success());
    run_suggestion(&env, env.start_in_shell(&invite), "fed-server invite").expect_success();

    let server = env.start_server("");
    let _others = [1, 2].map(|index| env.start_client(index, "--allow unmasked"));
    let join = format!(
        "fed-client --data shards/client-000 --server 127.0.0.1:{}",
        env.port
    );
    run_suggestion(&env, env.start_in_shell(&join), "fed-client --").expect_success();
    server.expect_success();
}

#[test]
fn a_control_character_is_escaped_in_errors_and_in_json_logs() {
    let env = TestEnvironment::new(3, set_single_round);
    for flags in ["--config=", "--model=", "--rounds=", "--data="] {
        let output = env
            .start_in_shell(&format!("fed-sim train {flags}{QUOTED_UNSAFE_PATH}"))
            .expect_status(2);
        assert!(!output.contains('\x1b'), "{output:?}");
    }
    let output = env
        .start_in_shell(r"fed-server --log-format json --config $'a\302\233\n'")
        .expect_status(2);
    let entry: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert!(
        !output.contains('\u{9b}') && entry["level"] == "ERROR",
        "{output:?}"
    );
}
