//! The HTTP handlers, and the OpenAPI document that is generated from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, Response, ResponseBuilder};
use utoipa::{IntoParams, IntoResponses, OpenApi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::engine::Service;
use super::enrolment::EnrolmentReply;
use super::extract::{
    EnrolmentBody, Id, JsonBody, PathParameters, StreamBody, VerificationBody, check_event_count,
};
use super::inspection::UserReply;
use super::limits::MAX_BODY_BYTES;
use super::metrics::Metrics;
use super::middleware::{Admission, admit_call, finish_response};
use super::problem::{PROBLEM_MEDIA_TYPE, Problem, ProblemCode};
use super::user::{ProfileName, StreamDecision};
use super::verification::VerificationReply;

type ServiceState = State<Arc<Service>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Keystroke verification",
        description = "Enrols users by their typing, verifies samples and watches streams."
    ),
    components(schemas(Problem, ProfileName)),
    security(("api_key" = []))
)]
struct ApiDocument;

/// Every route. A call of `/v1` needs `api_key`.
pub fn create_router(service: Arc<Service>, api_key: &str) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(ApiDocument::openapi())
        .routes(routes!(post_enrollment))
        .routes(routes!(post_verification))
        .routes(routes!(post_stream_events))
        .routes(routes!(delete_stream))
        .routes(routes!(get_user, delete_user))
        .routes(routes!(delete_profile))
        .routes(routes!(get_recorder))
        .routes(routes!(get_health))
        .routes(routes!(get_readiness))
        .routes(routes!(get_metrics))
        .split_for_parts();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    (document.components.get_or_insert_default()).add_security_scheme("api_key", scheme);
    router
        .route("/openapi.json", get(async move || Json(document)))
        .fallback(async || Problem::new(ProblemCode::UnknownPath, "see /openapi.json"))
        .method_not_allowed_fallback(async || {
            Problem::new(ProblemCode::MethodNotAllowed, "see the Allow header")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(Admission::new(api_key), admit_call))
        .layer(from_fn_with_state(service.clone(), finish_response))
        .with_state(service)
}

impl IntoResponses for Problem {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        let descriptions = [
            ("4XX", "The call was refused, and changed nothing"),
            ("5XX", "The service is overloaded, or has failed"),
        ];
        let responses = descriptions.map(|(status, description)| {
            let content = Content::new(Some(Ref::from_schema_name("Problem")));
            let response = ResponseBuilder::new().description(description);
            let response = response.content(PROBLEM_MEDIA_TYPE, content);
            (status.into(), response.into())
        });
        responses.into()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct UserPath {
    /// The application's id of the user.
    #[param(value_type = String, min_length = 1, max_length = 256)]
    id: Id,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct StreamPath {
    /// The application's id of the user.
    #[param(value_type = String, min_length = 1, max_length = 256)]
    id: Id,
    /// The application's id of the stream, such as one for each session.
    #[param(value_type = String, min_length = 1, max_length = 256)]
    stream: Id,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ProfilePath {
    /// The application's id of the user.
    #[param(value_type = String, min_length = 1, max_length = 256)]
    id: Id,
    profile: ProfileName,
}

/// Enrol a sample
///
/// Creates the user if needed. The sample is not verified, so call this only for a user who was
/// authenticated in another way. A sample that counts also clears the user's failed attempts.
#[utoipa::path(post, path = "/v1/users/{id}/enrollments", params(UserPath), request_body = EnrolmentBody,
    responses((status = OK, description = "The progress, which is durable", body = EnrolmentReply), Problem))]
async fn post_enrollment(
    State(service): ServiceState,
    PathParameters(path): PathParameters<UserPath>,
    JsonBody(body): JsonBody<EnrolmentBody>,
) -> Result<Json<EnrolmentReply>, Problem> {
    check_event_count(&body.events, 1)?;
    let user_key = service.store.compute_user_key(&path.id.0);
    service.enrol_user(&user_key, &body.events).await.map(Json)
}

/// Verify a sample
///
/// A sample is accepted at most once, and then refreshes the profile.
#[utoipa::path(post, path = "/v1/users/{id}/verifications", params(UserPath), request_body = VerificationBody,
    responses((status = OK, description = "The verdict", body = VerificationReply), Problem))]
async fn post_verification(
    State(service): ServiceState,
    PathParameters(path): PathParameters<UserPath>,
    JsonBody(body): JsonBody<VerificationBody>,
) -> Result<Json<VerificationReply>, Problem> {
    check_event_count(&body.events, 1)?;
    let (user_key, far) = (
        service.store.compute_user_key(&path.id.0),
        body.parse_far()?,
    );
    let reply = service.verify_user(&user_key, &body.events, far).await;
    reply.map(Json)
}

/// Watch the next events of a stream
///
/// Creates the stream if needed. Without events, it only returns the current decision.
#[utoipa::path(post, path = "/v1/users/{id}/streams/{stream}/events", params(StreamPath), request_body = StreamBody,
    responses((status = OK, description = "The latest decision", body = StreamDecision), Problem))]
async fn post_stream_events(
    State(service): ServiceState,
    PathParameters(path): PathParameters<StreamPath>,
    JsonBody(body): JsonBody<StreamBody>,
) -> Result<Json<StreamDecision>, Problem> {
    check_event_count(&body.events, 0)?;
    let user_key = service.store.compute_user_key(&path.id.0);
    let reply = service.watch_stream(&user_key, &path.stream.0, body.events);
    reply.await.map(Json)
}

/// End a stream
#[utoipa::path(delete, path = "/v1/users/{id}/streams/{stream}", params(StreamPath),
    responses((status = NO_CONTENT, description = "The stream no longer exists"), Problem))]
async fn delete_stream(
    State(service): ServiceState,
    PathParameters(path): PathParameters<StreamPath>,
) -> Result<StatusCode, Problem> {
    let user_key = service.store.compute_user_key(&path.id.0);
    service.end_stream(&user_key, &path.stream.0).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Inspect a user
#[utoipa::path(get, path = "/v1/users/{id}", params(UserPath),
    responses((status = OK, description = "Counts only, without typing or templates", body = UserReply), Problem))]
async fn get_user(
    State(service): ServiceState,
    PathParameters(path): PathParameters<UserPath>,
) -> Result<Json<UserReply>, Problem> {
    let user_key = service.store.compute_user_key(&path.id.0);
    service.describe_user(&user_key).await.map(Json)
}

/// Delete everything about a user
#[utoipa::path(delete, path = "/v1/users/{id}", params(UserPath),
    responses((status = NO_CONTENT, description = "The user no longer exists"), Problem))]
async fn delete_user(
    State(service): ServiceState,
    PathParameters(path): PathParameters<UserPath>,
) -> Result<StatusCode, Problem> {
    service.delete_user(&path.id.0).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete one profile of a user
///
/// Delete `password` when the user changes it.
#[utoipa::path(delete, path = "/v1/users/{id}/profiles/{profile}", params(ProfilePath),
    responses((status = NO_CONTENT, description = "The profile no longer exists"), Problem))]
async fn delete_profile(
    State(service): ServiceState,
    PathParameters(path): PathParameters<ProfilePath>,
) -> Result<StatusCode, Problem> {
    let user_key = service.store.compute_user_key(&path.id.0);
    service.delete_profile(&user_key, path.profile).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The script that records key events in a browser
#[utoipa::path(get, path = "/recorder.js", security(()),
    responses((status = OK, description = "The script", body = String, content_type = "text/javascript")))]
async fn get_recorder() -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, "text/javascript; charset=utf-8"),
        (header::CACHE_CONTROL, "max-age=3600"),
    ];
    (headers, include_str!("recorder.js"))
}

/// Liveness
#[utoipa::path(get, path = "/healthz", security(()),
    responses((status = OK, description = "The process answers", body = String)))]
async fn get_health() -> &'static str {
    "ok\n"
}

/// Readiness
#[utoipa::path(get, path = "/readyz", security(()),
    responses((status = OK, description = "The database answers", body = String), Problem))]
async fn get_readiness(State(service): ServiceState) -> Result<&'static str, Problem> {
    service.store.count_users().await?;
    Ok("ok\n")
}

/// Prometheus metrics
#[utoipa::path(get, path = "/metrics", security(()),
    responses((status = OK, description = "This replica's metrics", body = String, content_type = "application/openmetrics-text")))]
async fn get_metrics(State(service): ServiceState) -> Result<impl IntoResponse, Problem> {
    let content_type = [(header::CONTENT_TYPE, Metrics::MEDIA_TYPE)];
    Ok((content_type, service.metrics.render_text()?))
}
