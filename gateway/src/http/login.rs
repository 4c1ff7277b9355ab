//! Authenticates a request by HTTP Basic or by the console's cookie.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum_extra::extract::CookieJar;
use axum_extra::headers::authorization::Basic;
use axum_extra::headers::{Authorization, HeaderMapExt};

use super::connection::ApiConnection;
use super::credentials::Credentials;
use super::error::ApiError;
use super::{HttpPeer, HttpState};
use crate::error::{PgError, SqlState};

pub(super) fn get_login_proof(headers: &HeaderMap) -> &str {
    headers.get("x-login-proof").and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl HttpState {
    /// Browsers share cookies between the ports of a host, and two gateways must not log each other's users out.
    pub(super) fn cookie_name(&self) -> String {
        format!("cubegate_{}", self.address.port())
    }
}

/// A handler that takes a connection runs only for a caller who has logged in.
impl FromRequestParts<Arc<HttpState>> for ApiConnection {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &Arc<HttpState>) -> Result<ApiConnection, ApiError> {
        let peer = *parts.extensions.get::<HttpPeer>().expect("the listener names the peer");
        if let Some(Authorization(basic)) = parts.headers.typed_get::<Authorization<Basic>>() {
            let credentials = Credentials { role: basic.username().into(), password: basic.password().into() };
            return ApiConnection::open(state, peer, &credentials).await;
        }
        let cookies = CookieJar::from_headers(&parts.headers);
        let cookie = cookies.get(&state.cookie_name()).ok_or_else(login_required_error)?.value();
        let credentials =
            state.sessions.find(cookie, get_login_proof(&parts.headers)).ok_or_else(login_required_error)?;
        ApiConnection::open(state, peer, &credentials).await.inspect_err(|error| {
            if error.status == StatusCode::UNAUTHORIZED {
                state.sessions.close(cookie, get_login_proof(&parts.headers));
            }
        })
    }
}

fn login_required_error() -> PgError {
    PgError::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, "this request needs a login")
        .hint("Send a PostgreSQL role and its password with HTTP Basic.")
}
