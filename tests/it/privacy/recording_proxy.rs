//! A proxy between clients and a coordinator, which has their loopback secret and records every
//! byte that clients send.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use fed_credentials::LoopbackSecret;
use fed_federation::Digest;
use fed_proto::wire::UploadPart;
use fed_proto::wire::upload_part::Part;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::harness::TestEnvironment;

/// All that the coordinator received in one run.
pub struct Recording {
    /// By connection, after decryption.
    pub connections: Vec<Vec<u8>>,
    /// Of the coordinator and of the clients.
    pub logs: [String; 2],
}

impl Recording {
    /// Runs the federation of `env`, with debug logs.
    pub fn record_run(env: &TestEnvironment, client_flags: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, port) = (listener.local_addr().unwrap(), env.port);
        let (task_sender, tasks) = mpsc::channel();
        let tls = build_tls_endpoints(env);
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                task_sender
                    .send(tokio::spawn(forward_connection(client, port, tls.clone())))
                    .unwrap();
            }
        });
        let server = env.start_server("--log-level debug");
        let clients = env.start_program(&format!(
            "fed-client --data shards --server {address} --log-level debug {client_flags}"
        ));
        let logs = [server.expect_success(), clients.expect_success()];
        Self {
            connections: tasks
                .try_iter()
                .map(|task| runtime.block_on(task).unwrap())
                .collect(),
            logs,
        }
    }

    /// The body of each call, without the framing of HTTP/2.
    pub fn list_call_bodies(&self) -> impl Iterator<Item = Vec<u8>> {
        const PREFACE: usize = 24;
        const DATA: u8 = 0;
        self.connections.iter().flat_map(|connection| {
            let (mut bodies, mut rest) = (BTreeMap::<_, Vec<u8>>::new(), &connection[PREFACE..]);
            while let Some(&[a, b, c, kind, _flags, ref stream @ ..]) = rest.split_off(..9) {
                let payload = rest
                    .split_off(..u32::from_be_bytes([0, a, b, c]) as usize)
                    .unwrap();
                if kind == DATA {
                    bodies.entry(stream).or_default().extend(payload);
                }
            }
            bodies.into_values()
        })
    }

    /// One client's uploads, in order.
    pub fn list_uploads(&self, client: &str) -> Vec<Vec<u8>> {
        let parse_upload = |call: Vec<u8>| {
            let mut parts =
                split_messages(&call).map_while(|message| UploadPart::decode(message).ok()?.part);
            let Part::Header(header) = parts.next()? else {
                return None;
            };
            let data = parts.map_while(|part| {
                if let Part::Data(data) = part {
                    Some(data)
                } else {
                    None
                }
            });
            let bytes: Vec<u8> = data.flatten().collect();
            (header.client == client && header.content? == Digest::from_bytes(&bytes).into())
                .then_some(bytes)
        };
        self.list_call_bodies().filter_map(parse_upload).collect()
    }
}

/// Without the framing of gRPC.
fn split_messages(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(body.split_off(..5)?[1..].try_into().unwrap());
        body.split_off(..length as usize)
    })
}

#[expect(
    deprecated,
    reason = "the programs use the same provider, through tonic"
)]
fn build_tls_endpoints(env: &TestEnvironment) -> (TlsAcceptor, TlsConnector) {
    env.open_loopback_secret();
    let file = std::fs::read(LoopbackSecret::get_path(&env.get_data_directory())).unwrap();
    let secret: serde_json::Value = serde_json::from_slice(&file).unwrap();
    let get_pem = |field: &str| secret[field].as_str().unwrap().as_bytes();
    let certificate = CertificateDer::from_pem_slice(get_pem("certificate")).unwrap();
    let key = PrivateKeyDer::from_pem_slice(get_pem("key")).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    let mut server = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], key.clone_key())
        .unwrap();
    let mut client = ClientConfig::builder()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)
        .unwrap();
    server.alpn_protocols.push(b"h2".into());
    client.alpn_protocols.push(b"h2".into());
    (Arc::new(server).into(), Arc::new(client).into())
}

/// Returns what the client sent, once it has disconnected.
async fn forward_connection(
    client: TcpStream,
    port: u16,
    (acceptor, connector): (TlsAcceptor, TlsConnector),
) -> Vec<u8> {
    let coordinator = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    for socket in [&client, &coordinator] {
        socket.set_nodelay(true).unwrap();
    }
    let coordinator = connector.connect("localhost".try_into().unwrap(), coordinator);
    let (mut from_coordinator, mut to_coordinator) = tokio::io::split(coordinator.await.unwrap());
    let (mut from_client, mut to_client) = tokio::io::split(acceptor.accept(client).await.unwrap());
    tokio::spawn(async move {
        tokio::io::copy(&mut from_coordinator, &mut to_client)
            .await
            .ok();
        to_client.shutdown().await.ok();
    });
    let (mut sent, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
        sent.extend(&buffer[..length]);
        to_coordinator.write_all(&buffer[..length]).await.ok();
        to_coordinator.flush().await.ok();
    }
    to_coordinator.shutdown().await.ok();
    sent
}
