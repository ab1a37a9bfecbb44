//! On loopback, only clients with the user's secret can join. A second data directory simulates
//! another local user.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fed_credentials::LoopbackSecret;
use fed_federation::Digest;
use fed_proto::wire;
use fed_proto::wire::coordinator_client::CoordinatorClient;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::harness::{TestEnvironment, find_events, set_single_round, wait_until};

const OTHER_USER: &str = "export XDG_DATA_HOME=$PWD/other-user";

/// Every call fails without TLS.
async fn assert_plaintext_is_rejected(port: u16) {
    let mut client = CoordinatorClient::connect(format!("http://127.0.0.1:{port}"))
        .await
        .unwrap();
    let errors = [
        client.describe(wire::DescribeRequest {}).await.err(),
        client.join(tokio_stream::empty()).await.err(),
        client.download(wire::Blob::default()).await.err(),
        client.upload(tokio_stream::empty()).await.err(),
    ];
    assert_eq!(
        errors.map(|error| error.map(|status| status.code())),
        [Some(Code::Unauthenticated); 4]
    );
}

fn read_pem(env: &TestEnvironment, data_home: &str, field: &str) -> String {
    let path = LoopbackSecret::get_path(&env.get_path(data_home).join("keystroke-federation"));
    let secret: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    secret[field].as_str().unwrap().into()
}

#[tokio::test]
async fn another_user_can_neither_join_nor_evict_a_client() {
    let env = TestEnvironment::new(3, set_single_round);
    let server = env.start_server("");
    let first = env.start_client(0, "");
    first.wait_for_event("joined");

    let command = format!(
        "fed-client --data shards/client-000 --server 127.0.0.1:{}",
        env.port
    );
    env.start_with_setup(OTHER_USER, &command)
        .expect_error(&["loopback secret", "XDG_DATA_HOME"]);
    assert_plaintext_is_rejected(env.port).await;

    // The coordinator's own check, with a client that trusts its public certificate.
    let anonymous_tls = ClientTlsConfig::new()
        .domain_name("localhost")
        .ca_certificate(Certificate::from_pem(read_pem(&env, "data", "certificate")));
    let build_tls = |data_home| {
        let [certificate, key] =
            ["certificate", "key"].map(|field| read_pem(&env, data_home, field));
        anonymous_tls
            .clone()
            .identity(Identity::from_pem(certificate, key))
    };
    for (tls, is_admitted) in [
        (build_tls("data"), true),
        (build_tls("other-user"), false),
        (anonymous_tls.clone(), false),
    ] {
        let endpoint = Endpoint::from_shared(format!("https://127.0.0.1:{}", env.port)).unwrap();
        let mut client = CoordinatorClient::new(endpoint.tls_config(tls).unwrap().connect_lazy());
        assert_eq!(
            client.describe(wire::DescribeRequest {}).await.is_ok(),
            is_admitted
        );
    }

    let _others = env.start_clients(1..3);
    first.expect_success();
    server.expect_success();
    assert_eq!(env.read_client_counts("run"), [3]);
}

#[test]
fn a_client_does_not_join_another_users_coordinator() {
    let env = TestEnvironment::new(3, set_single_round);
    let command = format!(
        "fed-server --config run.toml --listen 127.0.0.1:{} --out run",
        env.port
    );
    let server = env.start_with_setup(OTHER_USER, &command);
    server.wait_for_event("listening");
    env.start_client(0, "").expect_error(&["loopback secret"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_simulator_admits_only_its_own_clients() {
    let env = TestEnvironment::new(3, set_single_round);
    env.block_completion();
    let simulator = env.start_simulator("run", "");
    assert!(wait_until(|| env.get_path("run/metrics.json").exists()));
    // Its port is in no output, so it is found from the process's own listening socket.
    let descriptors = fs::read_dir(format!("/proc/{}/fd", simulator.get_process_id())).unwrap();
    let sockets: Vec<_> = descriptors
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .collect();
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let port = table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_own_listener =
            fields[3] == "0A" && sockets.contains(&format!("socket:[{}]", fields[9]).into());
        is_own_listener.then(|| u16::from_str_radix(&fields[1][9..], 16).unwrap())
    });
    let port = port.unwrap();
    env.start_program(&format!(
        "fed-client --data shards/client-000 --server 127.0.0.1:{port}"
    ))
    .expect_error(&["loopback secret"]);
    assert_plaintext_is_rejected(port).await;
}

#[test]
fn the_secret_is_private_and_is_not_used_once_exposed() {
    let env = TestEnvironment::new(3, set_single_round);
    drop(env.start_server(""));
    let path = LoopbackSecret::get_path(&env.get_data_directory());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    env.start_client(0, "")
        .expect_error(&["loopback.json", "other users have access"]);
}

#[test]
fn a_clients_name_is_stable_and_salted_and_its_old_ledgers_are_renamed() {
    let env = TestEnvironment::new(3, set_single_round);
    let data_path = env.get_path("corpus/1").canonicalize().unwrap();
    let derive_name =
        |data_directory| fed_credentials::derive_client_name(data_directory, &data_path).unwrap();
    let (own_directory, other_directory) = (env.get_data_directory(), env.get_path("other-user"));
    let name = derive_name(&own_directory);
    assert_eq!(name, derive_name(&own_directory));
    assert_ne!(name, derive_name(&other_directory));

    let unsalted = format!(
        "client-{:.16}",
        Digest::from_bytes(data_path.as_os_str().as_encoded_bytes()).to_hex()
    );
    let old_run = own_directory.join("ledgers/old-run");
    fs::create_dir_all(&old_run).unwrap();
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/v1/data/keystroke-federation/ledgers/ab60c92635cb043cf40e65b159249268/client-000.json"
    );
    fs::copy(fixture, old_run.join(format!("{unsalted}.json"))).unwrap();

    let server = env.start_server("");
    let _others = env.start_clients(1..3);
    let command = format!("fed-client --data corpus/1 --server 127.0.0.1:{}", env.port);
    let output = env.start_program(&command).expect_success();
    server.expect_success();
    assert_eq!(find_events(&output, "joined")[0]["client"], name);
    assert!(!output.contains(&unsalted), "{output}");
    assert_eq!(
        fs::read(old_run.join(format!("{name}.json"))).unwrap(),
        fs::read(fixture).unwrap()
    );
}
