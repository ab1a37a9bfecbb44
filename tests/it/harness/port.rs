//! A loopback port that is reserved for one test.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use tokio::net::TcpSocket;

/// Refuses connections until a program listens on it.
pub struct Port {
    pub number: u16,
    /// Linux lets a listener share the port with this socket, and assigns it to no other socket.
    _socket: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self {
            number: socket.local_addr().unwrap().port(),
            _socket: cfg!(target_os = "linux").then_some(socket),
        }
    }
}

/// Asserts status 200, and returns the body.
pub fn fetch_body(port: &Port, path: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", port.number)).unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: status\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("200 OK"), "{path}: {head}");
    body.into()
}
