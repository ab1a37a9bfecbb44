//! Commands that must fail, and change nothing.

use std::fs;

use crate::harness::{TestEnvironment, set_single_round};

#[test]
fn invalid_commands_name_their_cause() {
    let env = TestEnvironment::new(3, set_single_round);
    let expect_error = |arguments: &str, fragment| {
        env.start_program(&format!("fed-server {arguments}"))
            .expect_error(&[fragment]);
    };
    let serve = "serve --config run.toml --listen 127.0.0.1:0";
    expect_error(serve, "--out");
    expect_error(&format!("{serve} --out fleet --interval 24"), "unit");
    expect_error(
        &format!("{serve} --out fleet --planned-runs 3"),
        "--epsilon",
    );
    expect_error(
        &format!("{serve} --out fleet --set training.objective=classifier"),
        "classifier",
    );
    expect_error(
        &format!("{serve} --out fleet --database mysql://localhost/name"),
        "scheme",
    );
    for command in ["models", "clients", "rollback 1"] {
        expect_error(&format!("{command} --out fleet"), "no fleet");
    }
    assert!(!env.get_path("fleet").exists());
    fs::create_dir_all(env.get_path("results/model")).unwrap();
    expect_error(&format!("{serve} --out results"), "already contains");

    let server = env.start_program(&format!("fed-server {serve} --out fleet"));
    server.wait_for_event("listening");
    expect_error(&format!("{serve} --out fleet"), "another coordinator");
    expect_error("rollback 2 --out fleet", "no version 2");
    drop(server);
    expect_error(
        &format!("{serve} --out fleet --set model.key_encoder=rich"),
        "model.key_encoder",
    );
    expect_error(
        &format!("{serve} --out fleet --database other.sqlite"),
        "other.sqlite",
    );

    fs::rename(env.get_path("fleet"), env.get_path("moved")).unwrap();
    env.start_program("fed-server models --out moved")
        .expect_success();
    fs::remove_file(env.get_path("moved/fleet.sqlite")).unwrap();
    expect_error(&format!("{serve} --out moved"), "backup");
}

#[test]
fn a_client_rejects_a_fleet_with_a_risky_config_before_it_checks_in() {
    let env = TestEnvironment::new(3, |config| config.federation.secure_aggregation = false);
    let fleet = crate::harness::Fleet::new(&env);
    let _server = fleet.start_server("");
    env.start_client(0, "").expect_error(&["--allow unmasked"]);
    assert_eq!(fleet.fetch_status()["fleet"]["check_ins"], 0);
}
