//! Downloads and uploads, in chunks. Neither holds a large model in memory.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use fed_proto::limits::{CHUNK_BYTES, CHUNK_TIMEOUT};
use fed_proto::wire::{Blob, Chunk, UploadPart, upload_part::Part};
use fed_proto::{DigestVerifier, parse_digest, to_status};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::service::{Caller, ResponseStream, RunEndpoint, Service, to_shutdown_status};
use super::traffic::Traffic;
use crate::input::{Input, Spool};

/// Serves from the run directory, so that clients share the page cache.
pub async fn serve_download(
    service: &Service,
    blob: Blob,
) -> Result<ResponseStream<Chunk>, Status> {
    let run = service.get_run()?;
    let path = run
        .blobs
        .get_path(parse_digest(Some(blob)).map_err(to_status)?);
    let permit = service
        .download_permits
        .clone()
        .acquire_owned()
        .await
        .map_err(to_shutdown_status)?;
    stream_file(&path, permit, run.traffic.clone())
}

/// Holds `permit` until the last chunk is sent.
pub fn stream_file(
    path: &Path,
    permit: OwnedSemaphorePermit,
    traffic: Arc<Traffic>,
) -> Result<ResponseStream<Chunk>, Status> {
    let file = std::fs::File::open(path)
        .map_err(|_| Status::not_found("the blob is not part of the current model"))?;
    let (sender, chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        let _permit = permit;
        // Ending early is enough on any error, as the client checks length and digest.
        loop {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            // The file is in the page cache, so handing this read to another thread would cost more than it does.
            let Ok(length @ 1..) = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut data) else {
                break;
            };
            traffic.add_sent(length);
            if sender
                .send_timeout(Ok(Chunk { data: data.into() }), CHUNK_TIMEOUT)
                .await
                .is_err()
            {
                break;
            }
        }
    });
    Ok(Box::pin(ReceiverStream::new(chunks)))
}

/// The driver receives only complete uploads, so a partial one is never summed.
pub async fn receive_upload(
    service: &Service,
    caller: &Caller,
    mut parts: Streaming<UploadPart>,
) -> Result<(), Status> {
    let Some(Part::Header(header)) = read_part(&mut parts).await? else {
        return Err(Status::invalid_argument(
            "an upload must start with its header",
        ));
    };
    let (client, attempt) = (caller.resolve_client_id(&header.client)?, header.attempt);
    let content = parse_digest(header.content).map_err(to_status)?;
    let (reply, expected) = oneshot::channel();
    let run = service.get_run()?;
    run.send_input(Input::UploadRequested {
        client: client.clone(),
        attempt,
        reply,
    })?;
    match expected.await.map_err(to_shutdown_status)? {
        Some(length) if length == content.count_bytes() => {}
        Some(length) => {
            return Err(Status::invalid_argument(format!(
                "this upload must have {length} bytes"
            )));
        }
        None => {
            return Err(Status::aborted(
                "this upload is not awaited: it is late, or has been counted",
            ));
        }
    }

    let mut reader = UploadReader {
        run: &run,
        parts,
        verifier: DigestVerifier::new(content),
    };
    let spool = match service
        .spool_permits
        .clone()
        .try_acquire_many_owned(content.count_bytes() as u32)
    {
        Ok(permit) => {
            let mut bytes = Vec::with_capacity(content.count_bytes());
            while let Some(chunk) = reader.read_chunk().await? {
                bytes.extend_from_slice(&chunk);
            }
            Spool::Memory {
                bytes,
                _permit: permit,
            }
        }
        Err(_) => Spool::Disk(reader.write_to_disk().await?),
    };
    reader.verifier.verify_digest().map_err(to_status)?;
    run.send_input(Input::Uploaded {
        client,
        attempt,
        spool,
    })
}

async fn read_part(parts: &mut Streaming<UploadPart>) -> Result<Option<Part>, Status> {
    let next = timeout(CHUNK_TIMEOUT, parts.message()).await;
    let next = next.map_err(|_| {
        Status::deadline_exceeded("timed out waiting for the next chunk of the upload")
    })??;
    Ok(next.and_then(|message| message.part))
}

struct UploadReader<'a> {
    run: &'a RunEndpoint,
    parts: Streaming<UploadPart>,
    verifier: DigestVerifier,
}

impl UploadReader<'_> {
    async fn read_chunk(&mut self) -> Result<Option<Bytes>, Status> {
        match read_part(&mut self.parts).await? {
            Some(Part::Data(chunk)) => {
                self.verifier.add_chunk(&chunk).map_err(to_status)?;
                self.run.traffic.add_received(chunk.len());
                Ok(Some(chunk))
            }
            Some(Part::Header(_)) => Err(Status::invalid_argument(
                "an upload must have only one header",
            )),
            None => Ok(None),
        }
    }

    /// The file has no name, so a crash leaves nothing behind.
    async fn write_to_disk(&mut self) -> Result<std::fs::File, Status> {
        let (run, directory) = (self.run, self.run.blobs.directory.as_path());
        // A full disk is not a client error, and retrying the round would not fix it.
        let report_fatal = |error: io::Error| {
            let error = anyhow::Error::new(error)
                .context(format!("cannot write an upload to {}", directory.display()));
            run.send_input(Input::Fatal(error)).ok();
            to_shutdown_status(())
        };
        let mut file = File::from_std(tempfile::tempfile_in(directory).map_err(report_fatal)?);
        while let Some(chunk) = self.read_chunk().await? {
            file.write_all(&chunk).await.map_err(report_fatal)?;
        }
        file.flush().await.map_err(report_fatal)?;
        Ok(file.into_std().await)
    }
}
