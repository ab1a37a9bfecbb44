use std::io::{Read, Write};
use std::net::TcpStream;

use super::service::Server;
use super::*;

pub fn start_demo(home: &TempDir) -> Server {
    // A killed demo cannot remove its temporary directory.
    Server::start(create_command(home, "demo --out shard").env("TMPDIR", home.path()))
}

fn send_request(address: &str, request: &str, host: &str, origin: Option<&str>) -> String {
    let origin = origin.map_or(String::new(), |origin| format!("Origin: {origin}\r\n"));
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("{request} HTTP/1.1\r\nHost: {host}\r\n{origin}Connection: close\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_demo_accepts_only_same_origin_requests() {
    let home = TempDir::new().unwrap();
    let demo = start_demo(&home);
    let own = demo.url.trim_start_matches("http://").trim_end_matches('/');
    let rebound = own.replace("127.0.0.1", "other.test");
    let (own_origin, rebound_origin) = (format!("http://{own}"), format!("http://{rebound}"));
    for (request, host, origin, status) in [
        ("GET /", own, None, "200"),
        ("POST /restart", own, Some(&*own_origin), "200"),
        ("POST /save", own, Some(&own_origin), "409"),
        ("POST /restart", own, Some("https://other.test"), "403"),
        ("POST /restart", own, Some("http://127.0.0.1:1"), "403"),
        ("POST /restart", own, Some("null"), "403"),
        ("POST /restart", own, None, "403"),
        ("GET /v1/users/demo", own, None, "401"),
        ("GET /settings.json", &rebound, None, "403"),
        ("GET /", &rebound, None, "403"),
        ("POST /restart", &rebound, Some(&rebound_origin), "403"),
    ] {
        let response = send_request(own, request, host, origin);
        assert_eq!(
            &response[9..12],
            status,
            "{request} to {host} from {origin:?}"
        );
    }
    assert!(send_request(own, "GET /", own, None).contains("default-src 'none'"));
}
