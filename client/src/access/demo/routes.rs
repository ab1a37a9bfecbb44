//! The demo's page beside the service's routes. All accept only same-origin requests.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use fed_client::service::{self, Service};
use serde_json::{Value, json};

use super::shard::ShardWriter;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const USER_ID: &str = "demo";

pub fn create_router(
    service: Arc<Service>,
    shard_writer: ShardWriter,
    key_count: u16,
    port: u16,
) -> Router {
    let serve_file = |content_type, text| {
        get(move || async move { ([(header::CONTENT_TYPE, content_type)], text) })
    };
    // The page stands in for an application's server, so it gets this temporary key.
    let api_key = fed_storage::generate_secret();
    let settings = json!({"api_key": api_key, "user_id": USER_ID, "key_count": key_count});
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route(
            "/page.css",
            serve_file("text/css", include_str!("page.css")),
        )
        .route(
            "/page.js",
            serve_file("text/javascript", include_str!("page.js")),
        )
        .route("/settings.json", get(Json(settings)))
        .route("/save", post(save_shard).with_state(Arc::new(shard_writer)))
        .route("/restart", post(delete_user).with_state(service.clone()))
        .merge(service::create_router(service, &api_key))
        .layer(middleware::from_fn_with_state(port, require_same_origin))
}

async fn save_shard(State(writer): State<Arc<ShardWriter>>, body: Bytes) -> Response {
    let directory = tokio::task::block_in_place(|| writer.save_shard(&body));
    build_response(directory.map(|path| json!({"directory": fed_shell::quote_word(path)})))
}

async fn delete_user(State(service): State<Arc<Service>>) -> Response {
    build_response(service.delete_user(USER_ID).await.map(|()| json!({})))
}

fn build_response(result: anyhow::Result<Value>) -> Response {
    match result {
        Ok(reply) => Json(reply).into_response(),
        Err(error) => {
            let reply = Json(json!({"detail": format!("{error:#}")}));
            (StatusCode::CONFLICT, reply).into_response()
        }
    }
}

async fn require_same_origin(State(port): State<u16>, request: Request, next: Next) -> Response {
    if !is_same_origin(request.method(), request.headers(), port) {
        let message = format!("only the page at http://127.0.0.1:{port}/ may call the demo\n");
        return (StatusCode::FORBIDDEN, message).into_response();
    }
    let mut response = next.run(request).await;
    response.headers_mut().extend(
        [
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

/// The Host check prevents DNS rebinding. The Origin check, on a header that browsers send with
/// every POST, prevents cross-site request forgery.
fn is_same_origin(method: &Method, headers: &HeaderMap, port: u16) -> bool {
    let get_header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let host = get_header(header::HOST).unwrap_or_default();
    let (name, named_port) = host.split_once(':').unwrap_or((host, "80"));
    let same_origin = match get_header(header::ORIGIN) {
        Some(origin) => origin.strip_prefix("http://") == Some(host),
        None => method.is_safe(),
    };
    matches!(name, "127.0.0.1" | "localhost") && named_port.parse() == Ok(port) && same_origin
}
