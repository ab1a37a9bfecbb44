//! The routes of the status server.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::listener::LimitedListener;
use super::snapshot::Status;
use super::{page, prometheus};

type StatusReceiver = watch::Receiver<Status>;

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; frame-ancestors 'none'";
const NOT_FOUND_HINT: &str = "try /, /status.json, /metrics, /healthz or /readyz\n";

/// Serves the latest status until the future is dropped.
pub async fn serve_status(listener: TcpListener, status: StatusReceiver) {
    let router = Router::new()
        .route("/", build_route("text/html", page::render_page))
        .route(
            "/page.css",
            build_route("text/css", |_| include_str!("page.css").into()),
        )
        .route(
            "/page.js",
            build_route("text/javascript", |_| include_str!("page.js").into()),
        )
        .route("/status.json", build_route("application/json", render_json))
        .route(
            "/metrics",
            build_route("text/plain; version=0.0.4", prometheus::render_metrics),
        )
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(check_readiness))
        .fallback((StatusCode::NOT_FOUND, NOT_FOUND_HINT))
        .layer(map_response(add_headers))
        .with_state(status);
    let listener = LimitedListener {
        listener,
        connections: Default::default(),
    };
    // `axum::serve` retries a failed accept, and never returns an error.
    axum::serve(listener, router).await.ok();
}

fn build_route(media_type: &str, render: fn(&Status) -> String) -> MethodRouter<StatusReceiver> {
    let headers = [(CONTENT_TYPE, format!("{media_type}; charset=utf-8"))];
    get(
        move |State(status): State<StatusReceiver>| async move { (headers, render(&status.borrow())) },
    )
}

fn render_json(status: &Status) -> String {
    serde_json::json!(status).to_string()
}

/// Waiting for clients counts as ready, because a load balancer routes them only to a ready server.
async fn check_readiness(State(status): State<StatusReceiver>) -> (StatusCode, &'static str) {
    if status.borrow().phase.is_empty() {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn add_headers(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (CACHE_CONTROL, "no-store"),
        (CONNECTION, "close"),
    ];
    (headers, response)
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;
    use crate::Cost;
    use crate::status::listener::{MAX_CONNECTIONS, MAX_REQUEST_BYTES};
    use crate::status::{PrivacySpent, RoundStatus};

    async fn start_server() -> (SocketAddr, watch::Sender<Status>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (sender, receiver) = watch::channel(Status::default());
        tokio::spawn(serve_status(listener, receiver));
        (address, sender)
    }

    async fn send_request(address: SocketAddr, request_line: &str) -> String {
        let mut socket = TcpStream::connect(address).await.unwrap();
        let request = format!("{request_line} HTTP/1.1\r\nHost: status\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        response
    }

    #[tokio::test]
    async fn every_endpoint_serves_the_latest_status_with_text_escaped() {
        let (address, sender) = start_server().await;
        assert!(
            send_request(address, "GET /healthz")
                .await
                .contains("200 OK")
        );
        assert!(send_request(address, "GET /readyz").await.contains(" 503 "));
        let round = |round| RoundStatus {
            round,
            cost: Cost {
                bytes_up: 1500,
                ..Cost::default()
            },
            loss: Some(f64::from(round)),
            ..RoundStatus::default()
        };
        sender.send_replace(Status {
            phase: "a\"b".into(),
            waiting_for: "<script>".into(),
            privacy: Some(PrivacySpent {
                epsilon_spent: 0.5,
                epsilon: 4.0,
                delta: 1e-5,
            }),
            history: vec![round(1), round(2)],
            ..Status::default()
        });
        for (request_line, expected) in [
            ("GET /readyz", "200 OK"),
            ("GET /", "&lt;script&gt;"),
            ("GET /", "3.00 kB"),
            ("GET /status.json", r#""epsilon_spent":0.5"#),
            ("GET /metrics", "\nfed_upload_bytes_total 3000\n"),
            ("GET /metrics", "\nfed_loss 2\n"),
            ("GET /metrics", "\nfed_phase{phase=\"a\\\"b\"} 1\n"),
            ("GET /", "content-security-policy: default-src 'none'"),
            ("GET /page.js", "content-type: text/javascript"),
            ("HEAD /", "cache-control: no-store"),
            ("POST /", " 405 "),
            ("GET /../Cargo.toml", " 404 "),
        ] {
            let response = send_request(address, request_line).await;
            assert!(response.contains(expected), "{request_line}: {response}");
        }
    }

    #[tokio::test]
    async fn a_request_over_the_size_limit_gets_no_response() {
        let (address, _sender) = start_server().await;
        let mut socket = TcpStream::connect(address).await.unwrap();
        let padding = "x".repeat(MAX_REQUEST_BYTES);
        let request = format!("GET /healthz HTTP/1.1\r\nPadding: {padding}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        // Closing with unread input may reset the connection.
        assert_eq!(socket.read(&mut [0]).await.unwrap_or(0), 0);
    }

    #[tokio::test]
    async fn idle_connections_are_limited_in_number_and_time_out() {
        let (address, _sender) = start_server().await;
        let mut idle = Vec::new();
        for _ in 0..=MAX_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(idle[MAX_CONNECTIONS].read(&mut [0]).await.unwrap(), 0);
        assert!(idle[0].try_read(&mut [0]).is_err(), "still open");
        tokio::time::pause();
        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
        tokio::time::resume();
        assert!(
            send_request(address, "GET /healthz")
                .await
                .contains("200 OK")
        );
    }
}
