//! Serves the console's static files, which are embedded in the binary.

use std::sync::Arc;

use axum::Extension;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;

use super::{HttpPeer, HttpState};

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../console/", $path)))),*]
    };
}

const EMBEDDED_FILES: &[(&str, &str)] = embed![
    "api.js",
    "base.css",
    "dom.js",
    "figures.css",
    "format.js",
    "icon.svg",
    "main.js",
    "pages/access.js",
    "pages/cube.js",
    "pages/cubes.js",
    "pages/designer.js",
    "pages/jobs.js",
    "pages/login.js",
    "pages/overview.js",
    "pages/queries.js",
    "pages/sql.js",
    "parts.css",
    "parts/actions.js",
    "parts/chart.js",
    "parts/code.js",
    "parts/draft.js",
    "parts/estimate.js",
    "parts/live.js",
    "parts/star.js",
    "parts/tables.js",
    "parts/timeline.js",
    "parts/widgets.js",
];

pub fn routes() -> Router<Arc<HttpState>> {
    Router::new().route("/", get(index)).route("/console/{*path}", get(file))
}

/// No login form is shown where its password would travel in the clear, only to be refused.
async fn index(State(state): State<Arc<HttpState>>, Extension(peer): Extension<HttpPeer>) -> Response {
    if state.gateway.admission.settings().require_tls && !peer.encrypted {
        return (StatusCode::FORBIDDEN, "The gateway requires TLS. Use https:// with this address.\n").into_response();
    }
    Html(include_str!("../../console/index.html")).into_response()
}

async fn file(Path(path): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let &(_, contents) = EMBEDDED_FILES.iter().find(|(name, _)| *name == path).ok_or(StatusCode::NOT_FOUND)?;
    let content_type = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, content_type)], contents))
}
