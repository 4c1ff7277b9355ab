//! Login and logout endpoints for the console.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::ORIGIN;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::input::Body;
use super::{API_ROOT, ApiRouter, JsonResult};
use crate::http::connection::ApiConnection;
use crate::http::credentials::Credentials;
use crate::http::error::ApiError;
use crate::http::{HttpPeer, HttpState, login};
use crate::session::IDENTITY_SQL;

/// This body is read before anyone has logged in.
const MAX_LOGIN_BODY_BYTES: usize = 8 << 10;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(show_session, log_in, log_out)).layer(DefaultBodyLimit::max(MAX_LOGIN_BODY_BYTES))
}

#[derive(Serialize, ToSchema)]
struct Identity {
    role: String,
    /// Whether the role may administer cubes.
    is_admin: bool,
    database: String,
    /// From logging in: the cookie counts only with this in the header `X-Login-Proof`.
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<String>,
}

/// Who the caller is
#[utoipa::path(get, path = "/session", tag = "session",
    responses((status = OK, description = "The caller", body = Identity)))]
async fn show_session(State(state): State<Arc<HttpState>>, mut connection: ApiConnection) -> JsonResult<Identity> {
    let rows = connection.run_sql(IDENTITY_SQL).await?.into_rows();
    let mut values = rows.into_iter().flatten().flatten();
    let (role, is_admin) = (values.next().unwrap_or_default(), values.next().is_some_and(|value| value == "t"));
    Ok(Json(Identity { role, is_admin, database: state.gateway.upstream.database().into(), proof: None }))
}

/// Log in, and get a cookie that stands for the login
#[utoipa::path(post, path = "/session", tag = "session", security(()), request_body = Credentials,
    responses((status = OK, description = "The caller", body = Identity)))]
async fn log_in(
    State(state): State<Arc<HttpState>>,
    Extension(peer): Extension<HttpPeer>,
    headers: HeaderMap,
    Body(credentials): Body<Credentials>,
) -> Result<(CookieJar, Json<Identity>), ApiError> {
    let Json(identity) =
        show_session(State(state.clone()), ApiConnection::open(&state, peer, &credentials).await?).await?;
    // A proxy may have taken the encryption off.
    let is_https = peer.encrypted || headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    let (secret, proof) = state.sessions.open(credentials);
    let cookie = Cookie::build((state.cookie_name(), secret));
    let cookie = cookie.path(API_ROOT).http_only(true).same_site(SameSite::Strict).secure(is_https);
    Ok((CookieJar::new().add(cookie), Json(Identity { proof: Some(proof), ..identity })))
}

/// End the cookie's login
#[utoipa::path(delete, path = "/session", tag = "session", security(()),
    responses((status = NO_CONTENT, description = "Logged out")))]
async fn log_out(
    State(state): State<Arc<HttpState>>,
    headers: HeaderMap,
    cookies: CookieJar,
) -> (StatusCode, CookieJar) {
    if let Some(cookie) = cookies.get(&state.cookie_name()) {
        state.sessions.close(cookie.value(), login::get_login_proof(&headers));
    }
    (StatusCode::NO_CONTENT, cookies.remove(Cookie::build(state.cookie_name()).path(API_ROOT)))
}
