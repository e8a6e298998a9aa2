//! `GET /health`, for a supervisor. It tells nothing but whether the agent is dispatching.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use sqlfleet_engine::Service;
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, service: Service) -> std::io::Result<()> {
    axum::serve(listener, Router::new().route("/health", get(health)).with_state(service)).await
}

async fn health(State(service): State<Service>) -> (StatusCode, &'static str) {
    if service.is_healthy() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "stalled\n") }
}
