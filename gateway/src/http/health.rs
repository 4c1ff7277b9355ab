//! Health check and metrics endpoints. They are unauthenticated, so they expose no data.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::{HttpState, metrics};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn alive() -> &'static str {
    "ok\n"
}

pub async fn ready(State(state): State<Arc<HttpState>>) -> Result<&'static str, (StatusCode, &'static str)> {
    let registry = &state.gateway.database.registry;
    let reason = if state.gateway.admission.shutdown.is_cancelled() {
        "the gateway is shutting down\n"
    } else if registry.store().is_err() {
        "the cubes have not been loaded yet\n"
    } else if !matches!(tokio::time::timeout(PROBE_TIMEOUT, registry.read_change_token()).await, Ok(Ok(_))) {
        "the warehouse does not answer\n"
    } else {
        return Ok("ok\n");
    };
    Err((StatusCode::SERVICE_UNAVAILABLE, reason))
}

pub async fn metrics(State(state): State<Arc<HttpState>>) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        metrics::render_metrics(&state.gateway),
    )
}
