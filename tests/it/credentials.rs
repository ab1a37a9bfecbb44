//! Mutual TLS, as on any address but loopback.

use std::fs;

use fed_credentials::{AuthError, ClientCredentials};

use crate::harness::{TestEnvironment, set_single_round};

fn format_revoked_error(name: &str) -> String {
    AuthError::Revoked(name.into()).to_string()
}

#[test]
fn missing_foreign_and_revoked_credentials_are_rejected_and_the_run_continues() {
    let env = TestEnvironment::new(4, set_single_round);
    let invite = format!(
        "fed-server invite --count 4 --server https://localhost:{}",
        env.port
    );
    env.start_program(&format!("{invite} --out own"))
        .expect_success();
    env.start_program(&format!("{invite} --out foreign --authority elsewhere"))
        .expect_success();
    let server = env.start_server("--tls --min-clients 3");
    env.start_program("fed-server revoke client-003")
        .expect_success();

    env.start_client(3, "")
        .expect_error(&["credentials", "fed-server invite"]);
    env.start_client(3, "--credentials foreign/client-003.credentials")
        .expect_error(&["another authority"]);
    env.start_client(3, "--credentials own/client-003.credentials")
        .expect_error(&[&format_revoked_error("client-003")]);

    // In one process too, a rejected client does not stop the others.
    env.start_program("fed-client --data shards --credentials own --out kept")
        .expect_error(&[&format_revoked_error("client-003"), "1 of 4"]);
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
    assert_eq!(env.compute_digest("kept"), env.compute_digest("run"));
}

#[test]
fn a_host_name_that_is_not_in_the_certificate_is_an_error_that_names_the_host_flag() {
    let env = TestEnvironment::new(3, set_single_round);
    let port = env.port;
    env.start_program(&format!(
        "fed-server invite --server https://localhost:{port} --out own"
    ))
    .expect_success();
    let _server = env.start_server("--tls");
    // The same socket, under a name that the certificate does not have.
    let flags = format!(
        "--credentials own/client-000.credentials --server https://[::ffff:127.0.0.1]:{port}"
    );
    env.start_program(&format!("fed-client --data shards/client-000 {flags}"))
        .expect_error(&["--host ::ffff:127.0.0.1"]);
}

#[test]
fn replacing_or_revoking_credentials_disconnects_a_waiting_client() {
    let env = TestEnvironment::new(3, set_single_round);
    let invite = format!("fed-server invite --server https://localhost:{}", env.port);
    env.start_program(&format!("{invite} --count 3 --out old"))
        .expect_success();
    let server = env.start_server("--tls");
    let start_client = |index: usize, directory: &str| {
        let client = env.start_client(
            index,
            &format!("--credentials {directory}/client-00{index}.credentials"),
        );
        client.wait_for_event("joined");
        client
    };
    let [replaced, revoked] = [0, 1].map(|index| start_client(index, "old"));

    // A replacement that cannot be written leaves the old credentials valid.
    let record = env
        .get_data_directory()
        .join("authority/clients/client-000.json");
    let record_before = fs::read(&record).unwrap();
    fs::create_dir_all(env.get_path("blocked/client-000.credentials/entry")).unwrap();
    for out in ["blocked", "run.toml/below-a-file"] {
        env.start_program(&format!("{invite} --name client-000 --replace --out {out}"))
            .expect_error(&["cannot write"]);
    }
    assert_eq!(fs::read(&record).unwrap(), record_before);

    env.start_program(&format!("{invite} --name client-000 --replace --out new"))
        .expect_success();
    replaced.expect_error(&[&format_revoked_error("client-000")]);
    env.start_program("fed-server revoke client-001")
        .expect_success();
    revoked.expect_error(&["`fed-server invite --name client-001 --replace`"]);

    // The command that the message suggests, which keeps the address.
    env.start_program("fed-server invite --name client-001 --replace")
        .expect_success();
    let renewed =
        ClientCredentials::read(&env.get_path("invitations/client-001.credentials")).unwrap();
    assert_eq!(
        renewed.get_server_url().unwrap(),
        format!("https://localhost:{}", env.port)
    );
    let _clients = [
        start_client(0, "new"),
        start_client(1, "invitations"),
        start_client(2, "old"),
    ];
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
}

#[test]
fn the_kubernetes_instructions_keep_credentials_private() {
    // The directory `pod` mocks the coordinator's container. No cluster is contacted.
    const MOCK_KUBECTL: &str = r#"set -eo pipefail; umask 022; mkdir pod; export TMPDIR=$PWD
        kubectl() {
          case $1 in
            exec) (cd pod && "${@:4}") ;;
            create) ls -ld "${5#*=}" "${5#*=}"/* >modes ;;
            cp) [[ $2 == results:* ]] ;;
          esac
        }
    "#;
    let env = TestEnvironment::new(3, set_single_round);
    let (_, section) = include_str!("../../docs/deployment.md")
        .split_once("## Kubernetes")
        .unwrap();
    let commands = section
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("sh");
    fs::write(
        env.get_path("instructions.sh"),
        [MOCK_KUBECTL, commands].concat(),
    )
    .unwrap();
    env.start_in_shell("bash instructions.sh").expect_success();

    let listing = fs::read_to_string(env.get_path("modes")).unwrap();
    assert_eq!(listing.lines().count(), 101);
    assert!(
        listing.lines().all(|line| &line[4..10] == "------"),
        "{listing}"
    );
    let mut remaining = walkdir::WalkDir::new(env.get_path(""))
        .into_iter()
        .map(Result::unwrap);
    assert!(remaining.all(|entry| {
        entry
            .path()
            .extension()
            .is_none_or(|found| found != "credentials")
    }));
}
