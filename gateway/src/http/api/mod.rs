//! The REST API. Each handler translates its request into one statement, and the result rows into JSON.
//!
//! Names and values are quoted, and SQL fragments are validated so that they cannot escape their parentheses. No field
//! can therefore inject a clause or a statement.

mod access;
mod alteration;
mod catalog;
mod cubes;
mod definition;
mod input;
mod jobs;
mod openapi;
mod output;
mod query;
mod query_log;
mod session;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router, middleware};
use utoipa_axum::router::OpenApiRouter;

use super::error::{self, ApiError};
use super::{HttpState, browser};

const API_ROOT: &str = "/api/v1";
const MAX_BODY_BYTES: usize = 2 << 20;

type ApiRouter = OpenApiRouter<Arc<HttpState>>;
type JsonResult<T> = Result<Json<T>, ApiError>;

pub fn routes() -> Router<Arc<HttpState>> {
    let groups = [
        session::routes(),
        query::routes(),
        cubes::routes(),
        definition::routes(),
        jobs::routes(),
        query_log::routes(),
        access::routes(),
        catalog::routes(),
    ];
    let (routes, paths) = groups.into_iter().fold(ApiRouter::new(), ApiRouter::merge).split_for_parts();
    let document = Arc::new(openapi::build_document(paths));
    let routes = routes
        .route("/openapi.json", get(async move || Json(document.as_ref().clone())))
        .fallback(async || ApiError::malformed(StatusCode::NOT_FOUND, "the API has no such path"))
        .method_not_allowed_fallback(async || {
            ApiError::malformed(StatusCode::METHOD_NOT_ALLOWED, "this path takes other methods")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(error::add_auth_challenge))
        .layer(middleware::from_fn(browser::reject_cross_origin));
    Router::new().nest(API_ROOT, routes)
}
