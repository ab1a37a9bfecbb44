use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::*;

/// Asserts that `command` exits with status 2 before it listens, and names `remedy`.
fn assert_refusal(command: &mut Command, remedy: &str) {
    let output = command.stderr(Stdio::piped()).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    assert!(log.contains(remedy), "{log}");
}

#[test]
fn a_wrong_or_missing_storage_key_refuses_to_start() {
    let site = Site::create();
    site.start_replica("").enrol_ana();
    let mut command = site.create_command("");
    assert_refusal(
        command.env("FED_STORAGE_KEY", "another-key-0123456789"),
        "FED_STORAGE_KEY",
    );
    assert_refusal(command.env("FED_STORAGE_KEY", ""), "FED_STORAGE_KEY");
    assert_refusal(command.env_remove("FED_STORAGE_KEY"), "FED_STORAGE_KEY");
    assert_eq!(
        site.start_replica("").call_api("GET", "ana", None)["enrolled"],
        true
    );
}

#[test]
fn an_exposed_service_needs_tls_and_a_long_api_key() {
    let site = Site::create();
    assert_refusal(
        &mut create_command(&site.home, "serve --listen 0.0.0.0:0"),
        "--behind-proxy",
    );
    assert_refusal(
        site.create_command("--behind-proxy")
            .env("FED_API_KEY", "short"),
        "FED_API_KEY",
    );
    assert_refusal(
        site.create_command("").env("FED_API_KEY", ""),
        "FED_API_KEY",
    );
}

#[test]
fn the_service_answers_over_tls() {
    let site = Site::create();
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(site.home.path().join("cert.pem"), certified.cert.pem()).unwrap();
    fs::write(
        site.home.path().join("key.pem"),
        certified.signing_key.serialize_pem(),
    )
    .unwrap();
    let mut server = site.start_replica("--tls-cert cert.pem --tls-key key.pem");
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum algorithms, but is the only provider linked"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from([Certificate::from_der(
            certified.cert.der(),
        )
        .to_owned()]))
        .unversioned_rustls_crypto_provider(provider.into());
    server.agent = create_agent_config().tls_config(tls.build()).build().into();
    assert!(server.url.starts_with("https://"));
    assert_eq!(server.call_api("GET", "ana", None)["code"], "unknown_user");
}

#[cfg(unix)]
#[test]
fn the_defaults_generate_private_keys_that_a_restart_reuses() {
    use std::os::unix::fs::PermissionsExt;
    let home = TempDir::new().unwrap();
    let directory = home.path().join("share/keystroke-federation/service");
    let mut command = create_command(&home, "serve --listen 127.0.0.1:0 --log-level error");
    let mut first = Server::start(&mut command);
    let api_key = fed_storage::read_secret(&directory.join("api-key")).unwrap();
    first.get_text("healthz");
    let process_id = first.process.id().to_string();
    Command::new("sh")
        .args(["-c", "kill $0", &process_id])
        .status()
        .unwrap();
    assert!(first.process.wait().unwrap().success());

    let server = Server::start(&mut command);
    let mut request = server.build_call("GET", "ana", String::new());
    (request.headers_mut()).insert(
        "authorization",
        format!("Bearer {api_key}").parse().unwrap(),
    );
    assert_eq!(server.send_request(request).status(), 404);
    for name in ["api-key", "storage-key", "service.sqlite"] {
        let metadata = directory.join(name).metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600, "{name}");
    }
}
