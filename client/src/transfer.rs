//! Chunked downloads and uploads.

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use fed_federation::{ClientId, Digest};
use fed_proto::limits::CHUNK_TIMEOUT;
use fed_proto::wire::upload_part::{Header, Part};
use fed_proto::wire::{Blob, Chunk, UploadPart};
use fed_proto::{DigestVerifier, split_into_chunks};
use tokio::time::timeout;
use tonic::Streaming;

use crate::address::Connection;

pub async fn download_blob<T: Pod>(connection: &Connection, digest: Digest) -> Result<Vec<T>> {
    // No timeout here: the coordinator queues downloads, which can take long in a large cohort.
    let response = connection.clone().download(Blob::from(digest)).await?;
    receive_blob(response.into_inner(), digest).await
}

/// Writes directly into the result, so that a model is never in memory twice.
pub async fn receive_blob<T: Pod>(mut stream: Streaming<Chunk>, digest: Digest) -> Result<Vec<T>> {
    let (byte_count, value_size) = (digest.count_bytes(), size_of::<T>());
    ensure!(
        byte_count.is_multiple_of(value_size),
        "a blob of {byte_count} bytes cannot contain values of {value_size} bytes"
    );
    // Zeroed pages use no memory until they are written.
    let mut values = vec![T::zeroed(); byte_count / value_size];
    let (mut verifier, mut offset) = (DigestVerifier::new(digest), 0);
    while let Some(chunk) = timeout(CHUNK_TIMEOUT, stream.message())
        .await
        .context("the download has stalled")??
    {
        verifier.add_chunk(&chunk.data)?;
        bytemuck::cast_slice_mut(&mut values)[offset..][..chunk.data.len()]
            .copy_from_slice(&chunk.data);
        offset += chunk.data.len();
    }
    verifier.verify_digest()?;
    Ok(values)
}

pub async fn upload_blob(
    connection: &Connection,
    client: &ClientId,
    attempt: u64,
    bytes: Vec<u8>,
) -> Result<()> {
    let (digest, bytes) =
        tokio::task::spawn_blocking(|| (Digest::from_bytes(&bytes), bytes)).await?;
    let header = Part::Header(Header {
        client: client.to_string(),
        attempt,
        content: Some(digest.into()),
    });
    let parts = std::iter::once(header).chain(split_into_chunks(bytes.into()).map(Part::Data));
    connection
        .clone()
        .upload(tokio_stream::iter(parts.map(wrap_part)))
        .await?;
    Ok(())
}

fn wrap_part(part: Part) -> UploadPart {
    UploadPart { part: Some(part) }
}
