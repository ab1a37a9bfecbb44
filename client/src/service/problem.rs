//! Errors as RFC 9457 problem details.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

pub const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

#[derive(Clone, Copy, Debug, Serialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemCode {
    MalformedRequest,
    Unauthorized,
    UnknownPath,
    UnknownUser,
    MethodNotAllowed,
    BodyTimeout,
    NotEnrolled,
    TooLarge,
    UnsupportedMediaType,
    InvalidRequest,
    TooManyFailures,
    TooManyStreams,
    InternalError,
    Unavailable,
    TooManyUsers,
}

impl ProblemCode {
    fn get_status(self) -> StatusCode {
        match self {
            Self::MalformedRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::TooManyUsers => StatusCode::FORBIDDEN,
            Self::UnknownPath | Self::UnknownUser => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::BodyTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::NotEnrolled => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnsupportedMediaType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::InvalidRequest => StatusCode::UNPROCESSABLE_ENTITY,
            Self::TooManyFailures | Self::TooManyStreams => StatusCode::TOO_MANY_REQUESTS,
            Self::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// RFC 9457 problem details.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`.
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    pub code: ProblemCode,
    /// Seconds until the call may be repeated, as in the `Retry-After` header.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl Problem {
    pub fn new(code: ProblemCode, detail: impl Display) -> Self {
        let status = code.get_status();
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail: detail.to_string(),
            code,
            retry_after: None,
        }
    }

    pub fn with_retry_after(mut self, seconds: u64) -> Self {
        self.retry_after = Some(seconds);
        self
    }

    pub fn from_unavailable(detail: &str) -> Self {
        Self::new(ProblemCode::Unavailable, detail).with_retry_after(1)
    }
}

/// The cause is logged, and not sent to the caller.
impl<E: Into<anyhow::Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        tracing::error!(event = "call_failed", "a call failed: {error:#}");
        if error.is::<sqlx::Error>() || error.is::<fed_database::Error>() {
            return Self::from_unavailable("the database is unavailable; see the service's log");
        }
        Self::new(ProblemCode::InternalError, "see the service's log")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let content_type = [(header::CONTENT_TYPE, PROBLEM_MEDIA_TYPE)];
        let mut response = (self.code.get_status(), content_type, Json(&self)).into_response();
        let headers = response.headers_mut();
        if let Some(seconds) = self.retry_after {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if let ProblemCode::Unauthorized = self.code {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
