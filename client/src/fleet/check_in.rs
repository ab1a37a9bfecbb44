//! The calls of the `Fleet` service, each on a connection that ends with it.

use anyhow::{Context, Result};
use fed_federation::{Digest, Timeouts};
use fed_proto::limits::HANDSHAKE_TIMEOUT;
use fed_proto::wire::fleet_client::FleetClient;
use fed_proto::wire::{Blob, CheckInReply, CheckInRequest};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::address::Address;
use crate::client::check_protocol;
use crate::transfer::receive_blob;

async fn connect_fleet(address: &Address) -> Result<FleetClient<Channel>> {
    let channel = address.open_channel(Timeouts::default().keepalive, 1);
    Ok(FleetClient::new(channel.await?))
}

pub async fn send_check_in(address: &Address, request: CheckInRequest) -> Result<CheckInReply> {
    let call = async { anyhow::Ok(connect_fleet(address).await?.check_in(request).await?) };
    let response = timeout(HANDSHAKE_TIMEOUT, call).await;
    let reply = response.context("it does not answer")??.into_inner();
    check_protocol(reply.protocol)?;
    Ok(reply)
}

pub async fn fetch_part(address: &Address, digest: Digest) -> Result<Vec<u8>> {
    let call = async {
        let mut connection = connect_fleet(address).await?;
        anyhow::Ok(connection.fetch_part(Blob::from(digest)).await?)
    };
    let response = timeout(HANDSHAKE_TIMEOUT, call).await;
    receive_blob(
        response.context("it does not answer")??.into_inner(),
        digest,
    )
    .await
}
