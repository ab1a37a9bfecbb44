//! `fed-server serve`, with `fed-client --data` as its clients.

mod credentials;
mod errors;
mod recovery;
mod versions;

use fed_proto::wire::fleet_client::FleetClient;
use fed_proto::wire::{CheckInReply, CheckInRequest, Eligibility};
use tonic::Status;
use tonic::transport::{ClientTlsConfig, Endpoint};

use crate::harness::{Fleet, Program, TestEnvironment};

/// A client for each shard, in one process, with its model in `device/`.
fn start_members(env: &TestEnvironment, flags: &str) -> Program {
    env.start_program(&format!(
        "fed-client --data shards --server 127.0.0.1:{} --out device {flags}",
        env.port
    ))
}

/// Checks in as an available client that uses the model with `model_digest`.
fn send_check_in(
    env: &TestEnvironment,
    fleet: &Fleet,
    tls: ClientTlsConfig,
    model_digest: &str,
) -> Result<CheckInReply, Status> {
    let request = CheckInRequest {
        client: "mock".into(),
        model_digest: model_digest.into(),
        eligibility: Some(Eligibility::default()),
        ..CheckInRequest::default()
    };
    fleet.runtime.block_on(async {
        let endpoint = Endpoint::from_shared(format!("https://127.0.0.1:{}", env.port)).unwrap();
        let mut connection = FleetClient::new(endpoint.tls_config(tls).unwrap().connect_lazy());
        Ok(connection.check_in(request).await?.into_inner())
    })
}
