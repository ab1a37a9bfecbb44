//! Parses paths and bodies within their limits. No error quotes a body, which holds keys.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use fed_access::{Far, Recording};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::event_schema::{SampleEvents, TextEvent};
use super::limits::{BODY_TIMEOUT, MAX_BODY_BYTES, MAX_EVENT_COUNT, MAX_ID_LENGTH};
use super::problem::{Problem, ProblemCode};

/// The id of a user or a stream, compared as exact text.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Id(pub String);

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        if !(1..=MAX_ID_LENGTH).contains(&id.chars().count()) {
            return Err(format!("an id must have 1 to {MAX_ID_LENGTH} characters"));
        }
        Ok(Self(id))
    }
}

/// `Path`, with problem details.
pub struct PathParameters<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(parameters)) => Ok(Self(parameters)),
            Err(rejection) => Err(Problem::new(ProblemCode::MalformedRequest, rejection)),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EnrolmentBody {
    #[schema(value_type = SampleEvents)]
    pub events: Recording,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StreamBody {
    /// In order of time.
    #[schema(value_type = Vec<TextEvent>, max_items = 20000)]
    pub events: Recording,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VerificationBody {
    #[schema(value_type = SampleEvents)]
    pub events: Recording,
    /// The target false accept rate. The default is 0.01.
    #[schema(exclusive_minimum = 0, maximum = 0.5)]
    far: Option<f64>,
}

impl VerificationBody {
    pub fn parse_far(&self) -> Result<Far, Problem> {
        let detail = "far must be above 0 and at most 0.5, such as 0.01 for 1%";
        let far = self.far.map_or(Some(Far::default()), Far::new);
        far.ok_or_else(|| Problem::new(ProblemCode::InvalidRequest, detail))
    }
}

pub fn check_event_count(recording: &Recording, min_count: usize) -> Result<(), Problem> {
    let count = recording.get_events().len();
    let code = match count {
        _ if count < min_count => ProblemCode::InvalidRequest,
        _ if count > MAX_EVENT_COUNT => ProblemCode::TooLarge,
        _ => return Ok(()),
    };
    let detail = format!("events has {count} items, expected {min_count} to {MAX_EVENT_COUNT}");
    Err(Problem::new(code, detail))
}

pub fn describe_oversized_body() -> Problem {
    let detail = format!("the body is larger than the limit of {MAX_BODY_BYTES} bytes");
    Problem::new(ProblemCode::TooLarge, detail)
}

/// `Json`, with a timeout and problem details.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let content_type = request.headers().get(header::CONTENT_TYPE);
        let content_type = content_type.and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next());
        let is_json = media_type.is_some_and(|t| t.trim().eq_ignore_ascii_case("application/json"));
        // The body is read first, since closing with unread input can discard the response.
        let body = tokio::time::timeout(BODY_TIMEOUT, Bytes::from_request(request, state)).await;
        let body = body.map_err(|_| {
            let detail = format!("the body did not arrive within {BODY_TIMEOUT:?}");
            Problem::new(ProblemCode::BodyTimeout, detail)
        })?;
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => describe_oversized_body(),
            _ => Problem::new(ProblemCode::MalformedRequest, rejection),
        })?;
        if !is_json {
            let detail = "the Content-Type header must be application/json";
            return Err(Problem::new(ProblemCode::UnsupportedMediaType, detail));
        }
        // Windows programs write a byte order mark.
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        if !json.trim_ascii_start().starts_with(b"{") {
            let detail = r#"the body must be a JSON object in UTF-8, such as {"events": [...]}"#;
            return Err(Problem::new(ProblemCode::MalformedRequest, detail));
        }
        serde_json::from_slice(json)
            .map(Self)
            .map_err(convert_error)
    }
}

fn convert_error(error: serde_json::Error) -> Problem {
    let message = error.to_string();
    if !error.is_data() {
        let detail = format!("the body is not valid JSON: {message}");
        return Problem::new(ProblemCode::MalformedRequest, detail);
    }
    // Serde writes "invalid type: VALUE, expected TYPE", and "unknown field NAME, expected NAMES".
    let detail = match message.rsplit_once(", expected ") {
        Some((cause, expected)) if cause.starts_with("unknown field") => {
            format!("unknown field, expected {expected}")
        }
        Some((_, expected)) => format!("invalid value, expected {expected}"),
        None => message,
    };
    Problem::new(ProblemCode::InvalidRequest, detail)
}
