//! TLS handshakes on loopback, and the credentials files.

use std::fs;
use std::time::Duration;

use fed_credentials::{
    AuthError, CertificateAuthority, ClientCredentials, check_name, describe_tls_error,
};
use rand::prelude::*;
use tempfile::TempDir;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{ClientTlsConfig, Endpoint, Server};
use tonic::{Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

const DAY: Duration = Duration::from_secs(86_400);

fn create_authority() -> (TempDir, CertificateAuthority) {
    let directory = tempfile::tempdir().unwrap();
    let authority = CertificateAuthority::open(&directory.path().join("authority")).unwrap();
    (directory, authority)
}

fn issue_to_ann(authority: &CertificateAuthority, server: Option<&str>) -> ClientCredentials {
    let path = authority.get_directory().with_file_name("ann.credentials");
    authority
        .issue_credentials("ann", server, DAY, &path)
        .unwrap()
}

/// Serves until the test ends, and returns its URL.
fn start_server(authority: Option<&CertificateAuthority>) -> String {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = incoming.local_addr().unwrap();
    let mut server = Server::builder();
    if let Some(authority) = authority {
        let tls = authority.build_server_tls(address, &["extra.test".into()]);
        server = server.tls_config(tls.unwrap()).unwrap();
    }
    let authority = authority.cloned();
    let interceptor = move |request: Request<()>| {
        let chain = request.peer_certs();
        let chain = chain.as_deref().map(Vec::as_slice);
        match authority.as_ref().unwrap().authenticate_client(chain) {
            Ok(_) => Ok(request),
            Err(error) => Err(Status::unauthenticated(error.to_string())),
        }
    };
    let service = InterceptedService::new(tonic_health::server::health_reporter().1, interceptor);
    tokio::spawn(server.add_service(service).serve_with_incoming(incoming));
    format!("https://{address}")
}

async fn check_health(url: &str, tls: ClientTlsConfig) -> Result<(), String> {
    let endpoint = Endpoint::new(url.to_string()).unwrap().tls_config(tls);
    let channel = endpoint.unwrap().connect().await;
    let channel = channel.map_err(|error| describe_tls_error(&error).unwrap_or_default())?;
    let mut client = HealthClient::new(channel);
    let response = client.check(HealthCheckRequest::default()).await;
    let describe_status =
        |status: Status| describe_tls_error(&status).unwrap_or(status.message().into());
    response.map(drop).map_err(describe_status)
}

#[tokio::test]
async fn credentials_work_until_revoked_or_replaced() {
    let (_directory, authority) = create_authority();
    let url = start_server(Some(&authority));
    let first = issue_to_ann(&authority, None);
    check_health(&url, first.build_client_tls()).await.unwrap();

    CertificateAuthority::open(authority.get_directory())
        .unwrap()
        .revoke_credentials("ann")
        .unwrap();
    let revoked = Err(AuthError::Revoked("ann".into()).to_string());
    assert_eq!(check_health(&url, first.build_client_tls()).await, revoked);

    let second = issue_to_ann(&authority, None);
    check_health(&url, second.build_client_tls()).await.unwrap();
    assert_eq!(check_health(&url, first.build_client_tls()).await, revoked);
    assert!(authority.revoke_credentials("bob").is_err());
    assert_eq!(
        authority.authenticate_client(None),
        Err(AuthError::NoCredentials)
    );
}

#[tokio::test]
async fn each_tls_mismatch_has_a_specific_error() {
    let (_directory, authority) = create_authority();
    let credentials = issue_to_ann(&authority, Some("https://invited.test:1"));
    let url = start_server(Some(&authority));
    let build_tls_for_host = |host| credentials.build_client_tls().domain_name(host);
    for host in ["localhost", "invited.test", "extra.test"] {
        check_health(&url, build_tls_for_host(host)).await.unwrap();
    }
    let wrong_host = check_health(&url, build_tls_for_host("other.test"))
        .await
        .unwrap_err();
    assert!(wrong_host.contains("--host other.test"), "{wrong_host}");

    let (_other_directory, other) = create_authority();
    let foreign = issue_to_ann(&other, None);
    let foreign = check_health(&url, foreign.build_client_tls())
        .await
        .unwrap_err();
    assert!(foreign.contains("another authority"), "{foreign}");

    let plain = check_health(&start_server(None), credentials.build_client_tls())
        .await
        .unwrap_err();
    assert!(plain.contains("does not use TLS"), "{plain}");
}

#[tokio::test]
async fn expired_credentials_are_rejected_by_both_peers() {
    let (directory, authority) = create_authority();
    let path = directory.path().join("ann");
    let expired = authority
        .issue_credentials("ann", None, Duration::ZERO, &path)
        .unwrap();
    assert!(
        check_health(&start_server(Some(&authority)), expired.build_client_tls())
            .await
            .is_err()
    );
    let error = ClientCredentials::read(&path).err().unwrap().to_string();
    assert!(error.contains("expired on 20"), "{error}");
}

#[test]
fn shards_get_their_own_credentials_by_name_or_in_order() {
    let (directory, authority) = create_authority();
    let get_path = |name| ClientCredentials::get_path(directory.path(), name);
    for name in ["a", "b", "c"] {
        authority
            .issue_credentials(name, None, DAY, &get_path(name))
            .unwrap();
    }
    let match_names = |path: &std::path::Path, shards: &str| {
        let shards: Vec<_> = shards.chars().map(String::from).collect();
        let found = ClientCredentials::read_for_shards(path, &shards).ok()?;
        Some(
            found
                .iter()
                .map(ClientCredentials::get_name)
                .collect::<String>(),
        )
    };
    assert_eq!(match_names(directory.path(), "ca").unwrap(), "ca");
    assert_eq!(match_names(directory.path(), "xyz").unwrap(), "abc");
    assert_eq!(match_names(&get_path("b"), "x").unwrap(), "b");
    assert_eq!(match_names(directory.path(), "xy"), None);
    assert_eq!(match_names(&get_path("b"), "ab"), None);
    fs::copy(get_path("a"), get_path("b")).unwrap();
    assert_eq!(match_names(directory.path(), "ab"), None);

    #[cfg(unix)]
    for secret in [
        get_path("a"),
        authority.get_directory().join("authority.json"),
    ] {
        let mode = std::os::unix::fs::MetadataExt::mode(&fs::metadata(secret).unwrap());
        assert_eq!(mode & 0o077, 0);
    }
}

#[test]
fn a_name_cannot_be_a_path_or_a_flag() {
    for name in [
        "",
        ".",
        "..",
        "../x",
        "a/b",
        "a\\b",
        "-x",
        "a b",
        "a\n",
        &"x".repeat(65),
    ] {
        assert!(check_name(name).is_err(), "{name:?}");
    }
    check_name("client-007.laptop_2").unwrap();
}

#[test]
fn a_corrupt_file_causes_no_panic_and_is_not_quoted() {
    let (directory, authority) = create_authority();
    let path = directory.path().join("ann");
    authority
        .issue_credentials("ann", Some("https://[::1]:1"), DAY, &path)
        .unwrap();
    let original = fs::read(&path).unwrap();
    let cases = std::env::var("FUZZ_CASES").map_or(400, |cases| cases.parse().unwrap());
    let mut rejected_count = 0;
    for mut rng in (0..cases).map(rand_chacha::ChaCha8Rng::seed_from_u64) {
        let mut bytes = original.clone();
        *bytes.choose_mut(&mut rng).unwrap() = rng.random_range(b' '..b'~');
        fs::write(&path, bytes).unwrap();
        if let Err(error) = ClientCredentials::read(&path) {
            assert!(!error.to_string().contains("BEGIN"));
            rejected_count += 1;
        }
    }
    assert!(rejected_count > cases / 4);
}
