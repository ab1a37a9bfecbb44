//! Credentials renew themselves, and revocation still ends them.

use std::time::Duration;

use fed_credentials::{CertificateAuthority, ClientCredentials};
use tonic::Code;

use super::send_check_in;
use crate::harness::{Fleet, TestEnvironment, set_single_round, wait_until};

#[test]
fn renewal_replaces_the_certificate_and_a_revoked_member_stops() {
    let env = TestEnvironment::new(3, set_single_round);
    let fleet = Fleet::new(&env);
    let _server = fleet.start_server("--tls");
    let authority =
        CertificateAuthority::open(&env.get_data_directory().join("authority")).unwrap();
    let (path, validity) = (env.get_path("laptop.credentials"), Duration::from_secs(24));
    let original = authority
        .issue_credentials("laptop", None, validity, &path)
        .unwrap();
    let check_in = |credentials: &ClientCredentials| {
        send_check_in(&env, &fleet, credentials.build_client_tls(), "")
    };
    check_in(&original).unwrap();
    assert!(wait_until(|| !fleet.list_entries("clients").is_empty()));
    let read_expiry = || {
        let clients = fleet.list_entries("clients");
        assert_eq!(clients[0]["name"], "laptop");
        clients[0]["credentials_expire"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let original_expiry = read_expiry();

    let member = env.start_client(0, "--credentials laptop.credentials");
    member.wait_for_event("credentials_renewed");
    check_in(&ClientCredentials::read(&path).unwrap()).unwrap();
    assert_eq!(
        check_in(&original).unwrap_err().code(),
        Code::Unauthenticated
    );
    assert!(wait_until(|| read_expiry() > original_expiry));

    env.start_program("fed-server revoke laptop")
        .expect_success();
    member.expect_error(&["revoked"]);
}
