//! JSON error responses: PostgreSQL's error fields, with the HTTP status that corresponds to the SQLSTATE.

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{HeaderValue, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{PgError, SqlState};
use crate::protocol::backend;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    /// The SQLSTATE.
    code: String,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    /// Where in the statement the error is, in characters from 1.
    position: Option<u32>,
}

impl ApiError {
    /// From the body of an ErrorResponse.
    pub fn from_error_response(body: &[u8]) -> ApiError {
        let position =
            backend::find_error_field(body, b'P').and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        ApiError { position, ..backend::read_error(body).into() }
    }

    /// A request that is not as the API describes it.
    pub fn malformed(status: StatusCode, message: impl Into<String>) -> ApiError {
        let code = match status {
            StatusCode::PAYLOAD_TOO_LARGE => SqlState::PROGRAM_LIMIT_EXCEEDED,
            _ => SqlState::INVALID_PARAMETER_VALUE,
        };
        ApiError { status, ..PgError::new(code, message).hint("/api/v1/openapi.json describes every request.").into() }
    }
}

impl From<PgError> for ApiError {
    fn from(PgError { code, message, detail, hint }: PgError) -> Self {
        ApiError {
            status: sqlstate_to_status(code.code()),
            code: code.code().into(),
            message,
            detail,
            hint,
            position: None,
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

fn sqlstate_to_status(code: &str) -> StatusCode {
    match (code.get(..2).unwrap_or_default(), code) {
        ("28", _) => StatusCode::UNAUTHORIZED,
        (_, "42501") => StatusCode::FORBIDDEN,
        (_, "42704") => StatusCode::NOT_FOUND,
        ("23" | "40" | "55", _) | (_, "42710" | "57014") => StatusCode::CONFLICT,
        (_, "08P01") => StatusCode::BAD_REQUEST,
        ("08" | "53" | "57", _) => StatusCode::SERVICE_UNAVAILABLE,
        ("58" | "XX", _) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}

/// Names the way to log in on a 401, except to the console, over which the browser would open a dialog of its own.
pub async fn add_auth_challenge(request: Request, next: Next) -> Response {
    let is_console = request.headers().contains_key("x-requested-with");
    let mut response = next.run(request).await;
    if response.status() == StatusCode::UNAUTHORIZED && !is_console {
        let basic = HeaderValue::from_static(r#"Basic realm="cubegate", charset="UTF-8""#);
        response.headers_mut().insert(WWW_AUTHENTICATE, basic);
    }
    response
}
