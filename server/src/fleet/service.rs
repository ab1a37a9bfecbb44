//! The `Fleet` service: check-ins, and the parts of the published model.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fed_credentials::CredentialStatus;
use fed_federation::{ClientId, Eligibility};
use fed_proto::wire::fleet_server::{Fleet, FleetServer};
use fed_proto::wire::{self, CheckInReply, CheckInRequest};
use fed_proto::{PROTOCOL_VERSION, parse_digest, to_status};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::shared_state::SharedState;
use super::store::{CheckIn, Timestamp};
use crate::grpc::authorization::PeerCertificate;
use crate::grpc::{MAX_CONCURRENT_DOWNLOADS, ResponseStream, stream_file};
use crate::input::{Assignment, Input};
use crate::run_directory::BlobStore;

/// A check-in with a certificate request has under 1 KB.
const MAX_REQUEST_BYTES: usize = 16 << 10;

struct FleetService {
    state: Arc<SharedState>,
    parts: BlobStore,
    /// Separate from a run's, which a whole fleet that fetches a new version must not delay.
    download_permits: Arc<Semaphore>,
}

pub fn build_routes(state: Arc<SharedState>, parts: BlobStore) -> Routes {
    let service = FleetService {
        state,
        parts,
        download_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_DOWNLOADS)),
    };
    Routes::new(FleetServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES))
}

#[tonic::async_trait]
impl Fleet for FleetService {
    type FetchPartStream = ResponseStream<wire::Chunk>;

    async fn check_in(
        &self,
        request: Request<CheckInRequest>,
    ) -> Result<Response<CheckInReply>, Status> {
        let caller = self.state.service.authenticate_call(&request)?;
        let request = request.into_inner();
        let client = caller.resolve_client_id(&request.client)?;
        let credentials = match caller.certificate {
            Some((certificate, _)) => {
                Some(renew_certificate(certificate, request.certificate_request).await?)
            }
            None => None,
        };
        let eligibility = request.eligibility.map(Eligibility::from);
        let (run, assignment) = self
            .assign_run(&client, eligibility, request.participation)
            .await;
        let delay = self.compute_delay(&client, eligibility, run.is_some());

        let catalog = self.state.get_catalog();
        let check_in = CheckIn {
            last_check_in: Timestamp::now(),
            model_version: (catalog.find_by_digest(&request.model_digest))
                .map(|model| model.version),
            credentials_expire: (credentials.as_ref())
                .map(|status| Timestamp(status.expires_at * 1000)),
        };
        let mut check_ins = self.state.lock_check_ins();
        check_ins.latest.insert(client, check_in);
        check_ins.total_count += 1;
        drop(check_ins);
        Ok(Response::new(CheckInReply {
            protocol: PROTOCOL_VERSION,
            retry_after_millis: delay.as_millis().try_into().unwrap_or(u32::MAX),
            model: Some(catalog.announce_current(&request.model_digest)),
            config: self.state.service.description.config.clone(),
            run,
            has_task: assignment == Assignment::Task,
            renewed_certificate: (credentials.and_then(|status| status.renewed_certificate))
                .unwrap_or_default(),
        }))
    }

    async fn fetch_part(
        &self,
        request: Request<wire::Blob>,
    ) -> Result<Response<Self::FetchPartStream>, Status> {
        let caller = self.state.service.authenticate_call(&request)?;
        let digest = parse_digest(Some(request.into_inner())).map_err(to_status)?;
        // Queued downloads would hold the connections that check-ins need.
        let permit = (self.download_permits.clone().try_acquire_owned())
            .map_err(|_| Status::resource_exhausted("too many clients are fetching the model"))?;
        caller.peer.mark_joined();
        stream_file(&self.parts.get_path(digest), permit, Arc::default()).map(Response::new)
    }
}

impl FleetService {
    /// The run that `client` takes part in or is invited to, if any. A run takes the first clients
    /// that check in, which their jittered schedules make a sample of the fleet.
    async fn assign_run(
        &self,
        client: &ClientId,
        eligibility: Option<Eligibility>,
        participation: Option<wire::Participation>,
    ) -> (Option<wire::Run>, Assignment) {
        let Ok(run) = self.state.service.get_run() else {
            return (None, Assignment::Rejected);
        };
        let participation =
            participation.filter(|participation| participation.run == run.description.id);
        let assignment = match (eligibility, participation) {
            (Some(eligibility), Some(participation)) => {
                let (reply, assignment) = oneshot::channel();
                let input = Input::CheckedIn {
                    client: client.clone(),
                    fingerprint: participation.fingerprint,
                    eligibility,
                    reply,
                };
                run.send_input(input).ok();
                // Without a reply the run has just ended, and its result follows soon.
                assignment.await.unwrap_or(Assignment::Wait)
            }
            (Some(_), None) => {
                let status = self.state.status.borrow();
                match status.clients_connected < status.clients_expected {
                    true => Assignment::Wait,
                    false => Assignment::Rejected,
                }
            }
            (None, participation) => {
                if participation.is_some() {
                    run.send_input(Input::Withdrawn(client.clone())).ok();
                }
                Assignment::Rejected
            }
        };
        let description = (assignment != Assignment::Rejected).then(|| run.description.clone());
        (description, assignment)
    }

    fn compute_delay(
        &self,
        client: &ClientId,
        eligibility: Option<Eligibility>,
        is_participant: bool,
    ) -> Duration {
        let mut admission = self.state.lock_admission();
        if is_participant {
            return admission.get_task_poll_interval();
        }
        let delay = admission.record_check_in(client, eligibility, Instant::now());
        if admission.has_enough_clients() {
            self.state.quorum_reached.notify_one();
        }
        delay
    }
}

/// `signing_request` is empty unless the client asks for a renewal.
async fn renew_certificate(
    certificate: PeerCertificate,
    signing_request: Vec<u8>,
) -> Result<CredentialStatus, Status> {
    use fed_credentials::Error;
    let renew = move || {
        let signing_request = (!signing_request.is_empty()).then_some(&signing_request[..]);
        certificate.renew_certificate(signing_request)
    };
    let result = spawn_blocking(renew).await;
    match result.map_err(|_| Status::internal("the renewal crashed"))? {
        Ok(status) => Ok(status),
        Err(Error::Rejected(reason)) => Err(Status::unauthenticated(reason.to_string())),
        Err(error @ Error::Certificate(_)) => Err(Status::invalid_argument(error.to_string())),
        Err(error) => {
            tracing::warn!(
                event = "renewal_failed",
                "cannot renew a client's credentials: {error}"
            );
            Err(Status::unavailable("it cannot store renewed credentials"))
        }
    }
}
