//! What surrounds each handler: the API key, load shedding, response headers and metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Semaphore;

use super::engine::Service;
use super::extract::describe_oversized_body;
use super::limits::{CALL_TIMEOUT, IN_FLIGHT_BYTES, MAX_BODY_BYTES, MIN_CALL_BYTES};
use super::problem::{Problem, ProblemCode};

#[derive(Clone)]
pub struct Admission {
    /// `blake3::Hash` compares in constant time.
    api_key_hash: blake3::Hash,
    /// One permit for each byte.
    in_flight_bytes: Arc<Semaphore>,
}

impl Admission {
    pub fn new(api_key: &str) -> Self {
        Self {
            api_key_hash: blake3::hash(api_key.as_bytes()),
            in_flight_bytes: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)),
        }
    }

    fn has_api_key(&self, request: &Request) -> bool {
        let value = request.headers().get(header::AUTHORIZATION);
        let credentials = value.and_then(|value| value.to_str().ok()?.split_once(' '));
        credentials.is_some_and(|(scheme, key)| {
            scheme.eq_ignore_ascii_case("bearer")
                && blake3::hash(key.trim().as_bytes()) == self.api_key_hash
        })
    }
}

/// Refuses a `/v1` call by its headers alone, if it lacks the API key or exceeds a limit.
pub async fn admit_call(
    State(admission): State<Admission>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if !request.uri().path().starts_with("/v1") {
        return Ok(next.run(request).await);
    }
    if !admission.has_api_key(&request) {
        let detail = "send the service's API key in the header `Authorization: Bearer KEY`";
        return Err(Problem::new(ProblemCode::Unauthorized, detail));
    }
    let length = request.body().size_hint().exact();
    let length = length.unwrap_or(MAX_BODY_BYTES as u64);
    if length > MAX_BODY_BYTES as u64 {
        return Err(describe_oversized_body());
    }
    let cost = length.max(MIN_CALL_BYTES as u64) as u32;
    let permit = admission.in_flight_bytes.try_acquire_many_owned(cost);
    let permit = permit.map_err(|_| Problem::from_unavailable("too many calls are in progress"))?;
    // In its own task, a call reaches its audit entry even if the caller disconnects.
    let task = tokio::spawn(async move {
        let _permit = permit;
        tokio::time::timeout(CALL_TIMEOUT, next.run(request)).await
    });
    (task.await?).map_err(|_| Problem::from_unavailable("the call timed out"))
}

pub async fn finish_response(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Response {
    let (start, route) = (
        Instant::now(),
        request.extensions().get::<MatchedPath>().cloned(),
    );
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    (headers.entry(header::CACHE_CONTROL)).or_insert(HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    (service.metrics).record_request(route, response.status().as_u16(), start.elapsed());
    response
}
