//! A run's status endpoints, health checks and report.

use std::fs;

use serde_json::Value;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::{
    MockClient, Port, TestEnvironment, fetch_body, find_events, set_single_round, wait_until,
};

#[test]
fn the_status_tracks_a_run_without_client_names_and_the_report_is_written() {
    let env = TestEnvironment::new(3, |config| {
        set_single_round(config);
        config.federation.rounds = 2;
    });
    let status_port = Port::reserve();
    let server = env.start_server(&format!("--status-listen 127.0.0.1:{}", status_port.number));
    let fetch_status =
        || serde_json::from_str::<Value>(&fetch_body(&status_port, "/status.json")).unwrap();
    let initial = fetch_status();
    assert_eq!(initial["phase"], "waiting");
    assert_eq!(
        [&initial["clients_connected"], &initial["clients_expected"]],
        [0, 3]
    );
    fetch_body(&status_port, "/readyz");

    let _clients = env.start_clients(0..2);
    let mut straggler = MockClient::join_run(&env, "straggler");
    let first = straggler.prepare_upload(0.0).unwrap();
    straggler.send_upload(&first).unwrap();
    let second = straggler.prepare_upload(0.0).unwrap();
    assert!(wait_until(|| {
        let status = fetch_status();
        let waiting_for = status["waiting_for"].as_str().unwrap();
        status["round"] == 2 && status["phase"] == "training" && waiting_for.contains("1 of 3")
    }));
    assert_eq!(
        fetch_status()["history"][0]["bytes_up"],
        env.read_metrics("run")["rounds"][0]["bytes_up"]
    );
    for (path, expected) in [
        ("/", "Round 2 of 2"),
        ("/status.json", r#""phase":"training""#),
        ("/metrics", "\nfed_clients_connected 3\n"),
    ] {
        let body = fetch_body(&status_port, path);
        assert!(body.contains(expected), "{body}");
        assert!(
            !body.contains("straggler") && !body.contains("client-0"),
            "{body}"
        );
    }

    straggler.send_upload(&second).unwrap();
    straggler.run_to_completion(0.0);
    server.expect_success();
    let report = fs::read_to_string(env.get_path("run/report.html")).unwrap();
    for part in ["2 of 2", "<svg", "[federation]"] {
        assert!(report.contains(part), "no {part} in:\n{report}");
    }
}

#[tokio::test]
async fn the_grpc_health_service_reports_serving() {
    let env = TestEnvironment::new(3, set_single_round);
    let _server = env.start_server("");
    let address = Endpoint::from_shared(format!("http://127.0.0.1:{}", env.port)).unwrap();
    let mut health = HealthClient::new(address.connect().await.unwrap());
    for service in ["", "fed.v1.Coordinator"].map(String::from) {
        let response = health.check(HealthCheckRequest { service }).await.unwrap();
        assert_eq!(response.get_ref().status(), ServingStatus::Serving);
    }
}

#[test]
fn the_coordinator_raises_its_descriptor_limit_or_warns() {
    let env = TestEnvironment::new(3, set_single_round);
    let collect_warnings = |setup| {
        let command = "fed-server --config run.toml --listen 127.0.0.1:0";
        let server = env.start_with_setup(setup, command);
        server.wait_for_event("listening");
        find_events(&server.read_output(), "descriptor_limit")
    };
    assert!(collect_warnings("ulimit -S -n 64").is_empty());
    let warning = &collect_warnings("ulimit -n 64")[0];
    assert_eq!([&warning["limit"], &warning["required"]], [64, 259]);
}
