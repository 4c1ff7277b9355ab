//! Security headers and cross-origin checks, which prevent other sites from using a browser's credentials.

use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;

use super::error::ApiError;
use crate::error::{PgError, SqlState};

/// With Trusted Types required and no policy allowed, no script can turn a string into markup.
const CSP_HEADER_VALUE: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub async fn add_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CSP_HEADER_VALUE),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A browser adds its cookie, or a Basic login that it remembers, to requests that any page may start.
pub async fn reject_cross_origin(request: Request, next: Next) -> Result<Response, ApiError> {
    if is_cross_origin(request.headers()) {
        let error = PgError::new(SqlState::INSUFFICIENT_PRIVILEGE, "requests from other web pages are not allowed");
        return Err(error.hint("Call the API from a server, or use the gateway's own console.").into());
    }
    Ok(next.run(request).await)
}

/// Browsers send `Sec-Fetch-Site` only to HTTPS and local addresses. Elsewhere `Origin` comes with every request that
/// can change something or read the answer.
fn is_cross_origin(headers: &HeaderMap) -> bool {
    match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let host = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
            host.zip(headers.get(header::HOST)).is_none_or(|(origin_host, request_host)| request_host != origin_host)
        }
        (None, None) => false,
    }
}
